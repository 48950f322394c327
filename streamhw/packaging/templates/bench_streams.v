// Sends a part of the bench's memory as one packet.
module {{ bench }}_source #(parameter BYTES = {{ interface.options.word_bytes }}) (
    input wire aclk, aresetn, input wire [4:0] go,
    output reg [8*BYTES-1:0] tdata, output reg [BYTES-1:0] tkeep,
    output reg tlast, tvalid, input wire tready
);
  integer start = 0, size = 0, asked = 0, sent = 0, offset = 0, lane;
  initial {tdata, tkeep, tlast, tvalid} = 0;

  task packet(input [31:0] from, bytes);
    {start, size, asked} = {from, bytes, asked + 32'd1};
  endtask

  task check_ended;
    if (sent != asked || tvalid) $fatal(1, "FAIL: %m: the job ended before its packet did");
  endtask

  always @(posedge aclk)
    if (aresetn && (!tvalid || tready)) begin
      tvalid <= sent != asked && go[0];
      if (sent != asked && go[0]) begin
        for (lane = 0; lane < BYTES; lane = lane + 1) begin
          tdata[8*lane+:8] <= offset + lane < size ? {{ bench }}.memory[start+offset+lane] : 8'ha5;
          tkeep[lane] <= offset + lane < size;
        end
        tlast <= offset + BYTES >= size;
        offset <= offset + BYTES >= size ? 0 : offset + BYTES;
        sent <= sent + (offset + BYTES >= size);
      end
    end
endmodule

// Stores one packet in the bench's memory, and checks its length and the handshake.
module {{ bench }}_sink #(parameter BYTES = {{ interface.options.word_bytes }}) (
    input wire aclk, aresetn, input wire [4:0] go,
    input wire [8*BYTES-1:0] tdata, input wire [BYTES-1:0] tkeep,
    input wire tlast, tvalid, output wire tready
);
  integer start = 0, size = 0, asked = 0, received = 0, offset = 0, lane;
  reg was_waiting = 0;
  reg [9*BYTES:0] offered;
  assign tready = go[0];

  task packet(input [31:0] to, bytes);
    {start, size, asked} = {to, bytes, asked + 32'd1};
  endtask

  task check_ended;
    if (received != asked) $fatal(1, "FAIL: %m: the job ended before its packet did");
  endtask

  always @(posedge aclk)
    if (aresetn) begin
      {was_waiting, offered} <= {tvalid && !tready, tlast, tkeep, tdata};
      if (was_waiting && {tvalid, tlast, tkeep, tdata} !== {1'b1, offered})
        $fatal(1, "FAIL: %m: an offer changed before it was taken");
      if (tvalid !== 0 && tready) begin
        if (received == asked || tlast !== offset + BYTES >= size)
          $fatal(1, "FAIL: %m: the packet does not end after %0d bytes", size);
        for (lane = 0; lane < BYTES; lane = lane + 1) begin
          if (tkeep[lane] !== offset + lane < size)
            $fatal(1, "FAIL: %m: TKEEP does not mark %0d bytes", size);
          if (tkeep[lane]) {{ bench }}.memory[start+offset+lane] = tdata[8*lane+:8];
        end
        offset <= tlast ? 0 : offset + BYTES;
        received <= received + tlast;
      end
    end
endmodule
