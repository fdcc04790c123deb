// A board for OpenOCD: CV32E40P, the RISC-V debug module with its JTAG port, and memory with no wait states.
// 1 MiB of RAM repeats from 0x80000000 on. Below 0x1000, the firmware is one endless jump. The rest reads as 0.
module board import dm::*; (
    input clock, powered, resets_core, tck, tms, tdi,
    output tdo,
    output logic is_halted
);
  logic [31:0] ram[1 << 18];

  function automatic logic is_debug(logic [31:0] address);
    return address[31:12] == 'h1A110;
  endfunction

  function automatic logic [31:0] word_at(logic [31:0] address);
    return address[31] ? ram[address[19:2]] : address < 'h1000 ? 'h6F : 0;
  endfunction

  logic fetches, accesses, writes, probes, probe_writes, is_fetched, is_accessed, is_probed, has_accessed_debug;
  logic [3:0] bytes, probe_bytes;
  logic [31:0] pc, address, value, probe_address, probe_value, fetched, loaded, probed, debug_word;
  wire accesses_debug = accesses && is_debug(address);
  wire may_fetch = !(accesses_debug && is_debug(pc));  // the debug module has one port

  always_ff @(posedge clock) begin
    {is_fetched, is_accessed, is_probed} <= {fetches && may_fetch, accesses, probes};
    {fetched, loaded, probed} <= {word_at(pc), word_at(address), word_at(probe_address)};
    has_accessed_debug <= accesses_debug;
    if (fetches && may_fetch) is_halted <= is_debug(pc);
    for (int at = 0; at < 4; at++) begin
      if (accesses && writes && address[31] && bytes[at]) ram[address[19:2]][8*at+:8] <= value[8*at+:8];
      if (probes && probe_writes && probe_address[31] && probe_bytes[at])
        ram[probe_address[19:2]][8*at+:8] <= probe_value[8*at+:8];
    end
  end

  logic halts, debugger_resets, link_is_on, asks, takes_request, answers, takes_answer;
  dmi_req_t request;
  dmi_resp_t answer;

  cv32e40p_top core (
      .clk_i(clock), .rst_ni(powered && !debugger_resets && !resets_core), .boot_addr_i('h80), .fetch_enable_i(1),
      .debug_req_i(halts), .dm_halt_addr_i('h1A110800), .dm_exception_addr_i('h1A110808),
      .instr_req_o(fetches), .instr_gnt_i(may_fetch), .instr_addr_o(pc),
      .instr_rvalid_i(is_fetched), .instr_rdata_i(is_halted ? debug_word : fetched),
      .data_req_o(accesses), .data_gnt_i(1), .data_addr_o(address), .data_we_o(writes), .data_be_o(bytes),
      .data_wdata_o(value), .data_rvalid_i(is_accessed), .data_rdata_i(has_accessed_debug ? debug_word : loaded));

  dm_top debug_module (
      .clk_i(clock), .rst_ni(powered), .ndmreset_o(debugger_resets), .debug_req_o(halts),
      .hartinfo_i(hartinfo_t'{nscratch: 2, dataaccess: 1, datasize: DataCount, dataaddr: DataAddr, default: 0}),
      .slave_req_i(accesses_debug || fetches && is_debug(pc)), .slave_addr_i(accesses_debug ? address : pc),
      .slave_we_i(accesses_debug && writes), .slave_be_i(bytes), .slave_wdata_i(value), .slave_rdata_o(debug_word),
      .master_req_o(probes), .master_gnt_i(1), .master_add_o(probe_address), .master_we_o(probe_writes),
      .master_be_o(probe_bytes), .master_wdata_o(probe_value), .master_r_valid_i(is_probed), .master_r_rdata_i(probed),
      .dmi_rst_ni(link_is_on), .dmi_req_i(request), .dmi_req_valid_i(asks), .dmi_req_ready_o(takes_request),
      .dmi_resp_o(answer), .dmi_resp_valid_o(answers), .dmi_resp_ready_i(takes_answer));

  dmi_jtag #(.IdcodeValue('h249511C3)) port (
      .clk_i(clock), .rst_ni(powered), .trst_ni(powered), .tck_i(tck), .tms_i(tms), .td_i(tdi), .td_o(tdo),
      .dmi_rst_no(link_is_on), .dmi_req_o(request), .dmi_req_valid_o(asks), .dmi_req_ready_i(takes_request),
      .dmi_resp_i(answer), .dmi_resp_valid_i(answers), .dmi_resp_ready_o(takes_answer));
endmodule
