{% set bytes, address = interface.options.port.word_bytes, interface.options.address_bits %}
{% set channels = interface.options.channels %}
// An AXI4 slave on the bench's memory, which takes one burst at a time in each direction.
{% if channels > 1 %}
// Channel k begins at page k, and holds every {{ channels }}th word from word k on.
{% endif %}
module {{ bench }}_memory #(parameter BYTES = {{ bytes }}, CHANNELS = {{ channels }}, CHANNEL = 0) (
    input wire aclk, aresetn, input wire [4:0] go,
    input wire [{{ address - 1 }}:0] awaddr, araddr, input wire [7:0] awlen, arlen,
    input wire [2:0] awsize, arsize, input wire [1:0] awburst, arburst,
    input wire [8*BYTES-1:0] wdata, input wire [BYTES-1:0] wstrb,
    input wire awid, arid, awvalid, wvalid, wlast, bready, arvalid, rready,
    output reg [8*BYTES-1:0] rdata, output wire [1:0] bresp, rresp,
    output reg bid, rid, bvalid, rvalid, rlast,
    output wire awready, wready, arready
);
  integer read_at = 0, reads = 0, write_at = 0, writes = 0, lane;
  initial {rdata, bid, rid, bvalid, rvalid, rlast} = 0;
  assign {bresp, rresp} = 0;
  assign arready = go[0] && reads == 0 && !rvalid;
  assign awready = go[1] && writes == 0 && !bvalid;
  assign wready = go[2] && writes != 0;

  // The place of a burst's first word in the bench's memory.
  function integer start_of(input [63:0] address, input [7:0] len, input [2:0] size, input [1:0] burst);
    reg [63:0] first, bytes;
    begin
      first = address - address % BYTES;
      bytes = (len + 1) * BYTES;
      if (1 << size !== BYTES || burst !== 1 || first % 4096 + bytes > 4096)
        $fatal(1, "FAIL: the burst at 'h%0h is not whole words in a row within 4 KB", address);
      first = (first - 4096 * CHANNEL) * CHANNELS + CHANNEL * BYTES;
      bytes = (len * CHANNELS + 1) * BYTES;
      if (first < {{ bench }}.BASE || first + bytes > {{ bench }}.BASE + {{ bench }}.SIZE)
        $fatal(1, "FAIL: the burst at 'h%0h is outside every buffer", address);
      start_of = first - {{ bench }}.BASE;
    end
  endfunction

  always @(posedge aclk)
    if (aresetn) begin
      if (arvalid && arready) begin
        read_at <= start_of(araddr, arlen, arsize, arburst);
        reads <= arlen + 1;
        rid <= arid;
      end
      if (rready) rvalid <= 0;
      if (reads != 0 && go[3] && (!rvalid || rready)) begin
        for (lane = 0; lane < BYTES; lane = lane + 1)
          rdata[8*lane+:8] <= {{ bench }}.memory[read_at+lane];
        {rvalid, rlast} <= {1'b1, reads == 1};
        read_at <= read_at + BYTES * CHANNELS;
        reads <= reads - 1;
      end

      if (awvalid && awready) begin
        write_at <= start_of(awaddr, awlen, awsize, awburst);
        writes <= awlen + 1;
        bid <= awid;
      end
      if (bready) bvalid <= 0;
      if (wvalid && wready) begin
        if (wlast !== (writes == 1)) $fatal(1, "FAIL: WLAST does not mark a burst's last word");
        for (lane = 0; lane < BYTES; lane = lane + 1)
          if (wstrb[lane] !== 0) {{ bench }}.memory[write_at+lane] = wdata[8*lane+:8];
        bvalid <= wlast;
        write_at <= write_at + BYTES * CHANNELS;
        writes <= writes - 1;
      end
    end
endmodule
