// One copy of a scratchpad bank. No row is read while it is written, or before it has been.
module NAME #(parameter WIDTH = 1, parameter ADDRESS_BITS = 1) (
  input wire clk,
  input wire write,
  input wire [ADDRESS_BITS-1:0] write_address,
  input wire [WIDTH-1:0] write_data,
  input wire read,
  input wire [ADDRESS_BITS-1:0] read_address,
  output reg [WIDTH-1:0] read_data
);
  (* no_rw_check *) reg [WIDTH-1:0] rows [0:(1 << ADDRESS_BITS) - 1];
  always @(posedge clk) begin
    if (write) rows[write_address] <= write_data;
    if (read) read_data <= rows[read_address];
  end
endmodule
