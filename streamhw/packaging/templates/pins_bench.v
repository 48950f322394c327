`timescale 1ns / 1ps
// A host's serial port, on the pins of {{ top }}. Each number on standard input up to 255 is a
// byte to send. Any other waits for the line to fall silent, and prints what has been received, on
// one line, and then the time in nanoseconds.
module pins_bench;
  localparam STDIN = 32'h8000_0000;
  reg clock = 0, to_board = 1;
  wire from_board;
  integer baud, command, sent_bit, received_bit;
  reg [7:0] received;
  realtime bit_time, last_heard = 0;

  {{ top }} board (
      .oscillator(clock), .reset_n(1'b1), .uart_rx(to_board), .uart_tx(from_board),
      .led_running(), .led_interrupt(), .esp32_gpio0()
  );

  always #{{ 500 / oscillator_mhz }} clock = !clock;

  always @(negedge from_board) begin
    last_heard = $realtime;
    #(bit_time / 2);
    for (received_bit = 0; received_bit < 8; received_bit = received_bit + 1)
      #(bit_time) received[received_bit] = from_board;
    #(bit_time) if (from_board) $write("%h", received);
  end

  initial begin
    if (!$value$plusargs("baud=%d", baud)) $fatal(1, "give +baud=N");
    bit_time = 1e9 / baud;
    #10000;
    while ($fscanf(STDIN, "%d", command) == 1)
      if (command < 256) begin
        for (sent_bit = 0; sent_bit < 10; sent_bit = sent_bit + 1) begin
          to_board = sent_bit == 9 || sent_bit > 0 && command[sent_bit-1];
          #(bit_time);
        end
      end else begin
        last_heard = $realtime;
        while ($realtime < last_heard + 20 * bit_time) #(bit_time);
        $display("\n%0d", $time);
        $fflush;
      end
    $finish;
  end
endmodule
