  // For simulation: the FCAs' clock stops once nothing has entered for {{ cycles }} cycles.
  reg [31:0] gate_rested = 0;
  reg gate_is_open = 1;
  // At the falling edge the inputs have settled, and the gate can move with no glitch.
  always @(negedge clk)
    if (!rst && in_ready && !in_valid && !param_valid) begin
      gate_is_open <= gate_rested != {{ cycles }};
      gate_rested <= gate_rested + (gate_rested != {{ cycles }});
    end else begin
      gate_is_open <= 1;
      gate_rested <= 0;
    end
  wire gated_clk = clk && gate_is_open;
