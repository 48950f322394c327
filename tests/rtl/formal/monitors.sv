// Any source that keeps the rules: it offers what it likes when it likes, and then stands by it.
module source #(parameter BITS = 1) (
    input clk, reset, wants, input [BITS-1:0] wanted,
    output valid, output [BITS-1:0] payload, input ready
);
  reg waiting = 0, was_reset = 1;
  reg [BITS-1:0] offered = 0;
  assign valid = !reset && !was_reset && (waiting || wants);
  assign payload = waiting ? offered : wanted;
  always @(posedge clk) {waiting, offered, was_reset} <= {valid && !ready, payload, reset};
endmodule

// An offer stands, unchanged, until it is taken, and there is none in the cycle after a reset.
module handshake #(parameter BITS = 1) (
    input clk, reset, valid, ready, input [BITS-1:0] payload, output broken
);
  reg waiting = 0, was_reset = 0;
  reg [BITS-1:0] offered = 0;
  always @(posedge clk) {waiting, offered, was_reset} <= {valid && !ready && !reset, payload, reset};
  assign broken = waiting && (!valid || payload != offered) || was_reset && valid;
endmodule

// A beat as tokens: its kept lanes in order, and then an end mark if it is the last.
module tokens #(parameter LANES = 1, BITS = 8) (
    input moves, last, input [LANES-1:0] keep, input [BITS*LANES-1:0] data, input [7:0] place,
    output reg [7:0] count, output reg [BITS:0] at_place
);
  integer lane;
  always @* begin
    count = 0;
    at_place = 1 << BITS;
    for (lane = 0; lane < LANES; lane = lane + 1)
      if (keep[lane]) begin
        if (count == place) at_place = data[BITS*lane+:BITS];
        count = count + 1;
      end
    count = moves ? count + last : 0;
  end
endmodule

// The tokens that leave are the tokens that came, in order. The prover chooses which one to
// follow, so what holds for that one holds for all. COMPARED masks its bits and its end mark.
module scoreboard #(parameter IN_LANES = 1, OUT_LANES = 1, BITS = 8, COMPARED = -1) (
    input clk, reset, follow, input [2:0] which,
    input in_moves, in_last, input [IN_LANES-1:0] in_keep, input [BITS*IN_LANES-1:0] in_data,
    input out_moves, out_last, input [OUT_LANES-1:0] out_keep, input [BITS*OUT_LANES-1:0] out_data,
    output reg following, finished, output reg [BITS:0] followed,
    output reg [5:0] held,  // While following, only the tokens ahead of that one.
    output broken, delivered
);
  initial {following, finished, followed, held} = 0;
  wire [7:0] came, left;
  wire [BITS:0] chosen, leaving;
  tokens #(IN_LANES, BITS) coming (in_moves, in_last, in_keep, in_data, 8'(which), came, chosen);
  tokens #(OUT_LANES, BITS) going (out_moves, out_last, out_keep, out_data, 8'(held), left, leaving);

  wire starts = !following && follow && which < came;
  wire [8:0] next = held - left + (following ? 0 : starts ? which : came);
  wire watching = !reset && !finished;
  assign delivered = watching && following && left > held;
  assign broken = delivered && |((leaving ^ followed) & COMPARED[BITS:0])
      || watching && !following && (left > held || next > 63);

  always @(posedge clk) begin
    held <= finished || delivered ? 0 : next;
    if (starts) {following, followed} <= {1'b1, chosen};
    if (delivered) finished <= 1;
    if (reset) {held, following, finished} <= 0;
  end
endmodule

// Something that is owed comes within CYCLES of asking.
module deadline #(parameter CYCLES = 1) (input clk, reset, owed, comes, output broken);
  reg [$clog2(CYCLES + 1)-1:0] waited = 0;
  always @(posedge clk) waited <= owed && !comes && !reset ? waited + 1 : 0;
  assign broken = waited == CYCLES;
endmodule
