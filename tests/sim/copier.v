// Copies bursts of 32-bit words, and can be told to misbehave. Its stream ports are a loop.
// Registers: 0x00 start with this many bursts, 0x04 source, 0x08 target, 0x0c beats - 1,
// 0x10 fault. Reading 0x00 gives the worst response so far.
module copier (
  input aclk, input aresetn, output interrupt,
  input s_axi_control_awvalid, output s_axi_control_awready, input [7:0] s_axi_control_awaddr,
  input s_axi_control_wvalid, output s_axi_control_wready, input [31:0] s_axi_control_wdata,
  output reg s_axi_control_bvalid, input s_axi_control_bready,
  input s_axi_control_arvalid, output s_axi_control_arready, input [7:0] s_axi_control_araddr,
  output reg s_axi_control_rvalid, input s_axi_control_rready, output reg [31:0] s_axi_control_rdata,
  output m_axi_in_arvalid, input m_axi_in_arready, output [31:0] m_axi_in_araddr,
  output [7:0] m_axi_in_arlen, input m_axi_in_rvalid, output m_axi_in_rready,
  input [31:0] m_axi_in_rdata, input [1:0] m_axi_in_rresp, input m_axi_in_rlast,
  output m_axi_out_awvalid, input m_axi_out_awready, output [31:0] m_axi_out_awaddr,
  output [7:0] m_axi_out_awlen, output m_axi_out_wvalid, input m_axi_out_wready,
  output [31:0] m_axi_out_wdata, output m_axi_out_wlast,
  input m_axi_out_bvalid, output m_axi_out_bready, input [1:0] m_axi_out_bresp,
  input s_axis_tvalid, output s_axis_tready, input [31:0] s_axis_tdata, input [3:0] s_axis_tkeep,
  input s_axis_tlast, output m_axis_tvalid, input m_axis_tready, output [31:0] m_axis_tdata,
  output [3:0] m_axis_tkeep, output m_axis_tlast
);
  localparam NO_LAST = 1, RESTLESS = 2, SILENT = 3;
  reg [31:0] source, target, reads, writes, answers, time_;
  reg [7:0] len;
  reg [1:0] fault, worst;
  reg started;
  wire writing = s_axi_control_awvalid && s_axi_control_wvalid;
  wire [31:0] step = 4 * (len + 1);

  assign interrupt = started && answers == 0 && fault != SILENT;
  assign s_axi_control_awready = writing, s_axi_control_wready = writing, s_axi_control_arready = 1;
  assign m_axi_in_arvalid = reads != 0, m_axi_in_araddr = source, m_axi_in_arlen = len;
  assign m_axi_out_awvalid = writes != 0, m_axi_out_awaddr = target, m_axi_out_awlen = len;
  assign m_axi_out_wvalid = m_axi_in_rvalid, m_axi_in_rready = m_axi_out_wready;
  assign m_axi_out_wdata = fault == RESTLESS ? time_ : m_axi_in_rdata;
  assign m_axi_out_wlast = m_axi_in_rlast && fault != NO_LAST, m_axi_out_bready = 1;
  assign m_axis_tvalid = s_axis_tvalid, s_axis_tready = m_axis_tready;
  assign m_axis_tdata = s_axis_tdata, m_axis_tkeep = s_axis_tkeep, m_axis_tlast = s_axis_tlast;

  always @(posedge aclk) begin
    time_ <= time_ + 1;
    s_axi_control_bvalid <= writing;
    s_axi_control_rvalid <= s_axi_control_arvalid;
    s_axi_control_rdata <= s_axi_control_araddr == 0 ? worst : source;
    if (m_axi_in_arvalid && m_axi_in_arready) {source, reads} <= {source + step, reads - 32'd1};
    if (m_axi_out_awvalid && m_axi_out_awready) {target, writes} <= {target + step, writes - 32'd1};
    if (m_axi_out_bvalid) answers <= answers - 1;
    worst <= worst | (m_axi_in_rvalid ? m_axi_in_rresp : 0) | (m_axi_out_bvalid ? m_axi_out_bresp : 0);
    if (writing)
      case (s_axi_control_awaddr)
        0: {reads, writes, answers, started, worst} <= {{3{s_axi_control_wdata}}, 3'b100};
        4: source <= s_axi_control_wdata;
        8: target <= s_axi_control_wdata;
        12: len <= s_axi_control_wdata;
        16: fault <= s_axi_control_wdata;
      endcase
    if (!aresetn) {reads, writes, answers, started, fault} <= 0;
  end
endmodule
