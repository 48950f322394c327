// An AXI4-Lite master. Its tasks begin and end on a falling edge. In each model of the bench, a
// channel may move on only in a cycle in which its bit of `go` is 1.
module {{ bench }}_host (
    input wire aclk, aresetn, input wire [4:0] go,
    output reg [{{ map.address_bits - 1 }}:0] awaddr, araddr, output reg [31:0] wdata, output wire [3:0] wstrb,
    output reg awvalid, wvalid, bready, arvalid, rready,
    input wire awready, wready, bvalid, arready, rvalid,
    input wire [1:0] bresp, rresp, input wire [31:0] rdata
);
  reg [31:0] address, data, answer;
  reg is_write = 0, asked = 0, answered = 0, address_sent = 0, data_sent = 0;
  wire is_due = asked != answered;
  assign wstrb = 4'hf;
  initial {awaddr, araddr, wdata, awvalid, wvalid, bready, arvalid, rready} = 0;

  task transfer(input direction, input [31:0] offset, value);
    begin
      {is_write, address, data, asked} = {direction, offset, value, !asked};
      while (asked != answered) @(negedge aclk);
    end
  endtask

  task write(input [31:0] offset, value);
    transfer(1, offset, value);
  endtask

  task read(input [31:0] offset, output [31:0] value);
    begin
      transfer(0, offset, 0);
      value = answer;
    end
  endtask

  always @(posedge aclk)
    if (aresetn) begin
      {bready, rready} <= go[3:2];
      {awvalid, wvalid, arvalid} <= {awvalid && !awready, wvalid && !wready, arvalid && !arready};
      if (is_due && !address_sent && go[0])
        {awaddr, araddr, awvalid, arvalid, address_sent} <=
            {{ "{{2{" }}address[{{ map.address_bits - 1 }}:0]{{ "}}" }}, is_write, !is_write, 1'b1};
      if (is_due && is_write && !data_sent && go[1]) {wdata, wvalid, data_sent} <= {data, 2'b11};
      if (bvalid && bready || rvalid && rready) begin
        if (!is_due || (is_write ? bresp : rresp) !== 0)
          $fatal(1, "FAIL: a wrong answer on the control bus, at 'h%0h", address);
        {answer, answered, address_sent, data_sent} <= {rdata, asked, 2'b00};
      end
    end
endmodule
