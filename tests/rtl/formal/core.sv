// The core of the kernel ~x between any source and any sink. A whole beat is one token.
module harness #(parameter LANES = {{ array.lanes }}, BEAT = 9 * LANES + 1) (
    input clk, wants_reset, wants, input [BEAT-1:0] wanted, input out_ready, follow,
    output broken, unsteady, misordered, late, delivered, fills
);
  reg powered = 0;
  always @(posedge clk) powered <= 1;
  wire reset = !powered || wants_reset;

  wire in_valid, in_ready, in_last, out_valid, out_last;
  wire [LANES-1:0] in_keep, out_keep;
  wire [8*LANES-1:0] in_data, out_data;
  source #(BEAT) items (clk, reset, wants, wanted, in_valid, {in_last, in_keep, in_data}, in_ready);
  {{ top }} core (
      .clk, .rst(reset), .param_valid(1'b0), .param_address(1'b0), .param_data(1'b0),
      .in_valid, .in_ready, .in_last, .in_keep, .in_data_x(in_data),
      .out_valid, .out_ready, .out_last, .out_keep_0(out_keep), .out_data_0(out_data)
  );

  wire [BEAT-1:0] result = {out_last, out_keep, out_data};
  wire [BEAT:0] followed;
  wire [5:0] held;
  wire following, finished;
  handshake #(BEAT) rules (clk, reset, out_valid, out_ready, result, unsteady);
  scoreboard #(1, 1, BEAT) order (
      clk, reset, follow, 3'd0,
      in_valid && in_ready, 1'b0, 1'b1, {in_last, in_keep, ~in_data},
      out_valid && out_ready, 1'b0, 1'b1, result,
      following, finished, followed, held, misordered, delivered
  );
  deadline #({{ array.latency }}) progress (clk, reset, following && !finished, out_valid, late);
  assign fills = powered && held == {{ array.credits }};

  // Lemmas, proved along with the rest. They make it inductive.
  localparam COUNT = {{ array.credits.bit_length() }}, DEPTH = {{ array.queue_depth }};
  localparam ADDRESS = $clog2(DEPTH);
  (* hierconn *) wire [COUNT-1:0] \core.control.spent , \core.control.stored ;
  (* hierconn *) wire [{{ array.latency - 2 }}:0] \core.control.under_way ;
  (* hierconn *) wire \core.control.restart ;
  wire [COUNT-1:0] spent = \core.control.spent , stored = \core.control.stored ;
  wire [7:0] counted = stored + out_valid{% for time in range(array.fca.latency) %} + \core.control.under_way [{{ time }}]{% endfor %};
  wire [LANES-1:0] queue_agrees;
{% for lane in range(array.lanes) %}
  {% set queue = "\\core.fca%d_queue." % lane %}
  (* hierconn *) wire [ADDRESS-1:0] {{ queue }}read__addr , {{ queue }}write__addr ;
  wire [8:0] words_{{ lane }}[0:DEPTH-1];
  {% for word in range(array.queue_depth) %}
  (* hierconn *) wire [8:0] {{ queue }}results[{{ word }}] ;
  assign words_{{ lane }}[{{ word }}] = {{ queue }}results[{{ word }}] ;
  {% endfor %}
  wire [ADDRESS-1:0] place_{{ lane }} = {{ queue }}read__addr + held - out_valid;
  assign queue_agrees[{{ lane }}] = \core.control.restart
      || ADDRESS'({{ queue }}read__addr + stored) == {{ queue }}write__addr
      && (!following || finished || held < out_valid || held >= stored + out_valid
          || words_{{ lane }}[place_{{ lane }}] == {followed[8*{{ lane }}+:8], followed[8*LANES+{{ lane }}]});
{% endfor %}
  (* hierconn *) wire \core.control.draining , \core.control.has_stored ;
  wire lemmas = spent == counted && spent <= {{ array.credits }} && &queue_agrees
      && \core.control.has_stored == (stored != 0)
      && (finished || !following || !followed[BEAT] && (held > 0 || !out_valid || result == followed))
      && (finished || (following ? held < spent : held == spent))
      && (finished || !following || followed[BEAT-1] == (\core.control.draining && held + 1 == spent));

  assign broken = powered && (unsteady || misordered || late || !lemmas);
endmodule
