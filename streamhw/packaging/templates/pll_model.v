// streamhw's own model of the ECP5's EHXPLLL, for simulation only: one output, fed back. It
// measures its input, and locks if the dividers keep its oscillator between 400 and 800 MHz.
module EHXPLLL #(
    parameter CLKI_DIV = 1, CLKFB_DIV = 1, CLKOP_DIV = 8, CLKOP_CPHASE = 0,
    parameter CLKOP_ENABLE = "ENABLED", FEEDBK_PATH = "CLKOP"
) (
    input wire CLKI, CLKFB, RST, STDBY, PLLWAKESYNC, ENCLKOP,
    input wire PHASESEL0, PHASESEL1, PHASEDIR, PHASESTEP, PHASELOADREG,
    output reg CLKOP = 0,
    output reg LOCK = 0
);
  realtime began, period;

  initial begin
    @(posedge CLKI) began = $realtime;
    @(posedge CLKI) period = ($realtime - began) * CLKI_DIV / CLKFB_DIV;
    forever #(period / 2) CLKOP = !CLKOP;
  end

  initial begin
    repeat (16) @(posedge CLKI);
    LOCK = 1000 * CLKOP_DIV / period >= 400 && 1000 * CLKOP_DIV / period <= 800;
  end
endmodule
