// The time loop that lets cocotb drive a Verilated design through VPI.
// cocotb's own needs a newer Verilator than Debian has.

#include <dlfcn.h>

#include <cstdint>
#include <cstdio>

#include "Vdesign.h"
#include "verilated.h"
#include "verilated_vpi.h"
#if VM_TRACE
#include "verilated_vcd_c.h"
#endif

static bool report_changes() {
  bool has_changed = false;
  while (VerilatedVpi::callValueCbs()) has_changed = true;
  return has_changed;
}

// Newer Verilators hold back a write with vpiInertialDelay until asked. Older ones make it at once.
template <class Vpi>
static auto apply_writes(int) -> decltype(Vpi::doInertialPuts(), Vpi::evalNeeded()) {
  Vpi::doInertialPuts();
  const bool has_written = Vpi::evalNeeded();
  Vpi::clearEvalNeeded();
  return has_written;
}
template <class Vpi>
static bool apply_writes(long) {
  return false;
}

// The one argument is cocotb's VPI library.
int main(int argc, char** argv) {
  void* cocotb = dlopen(argv[1], RTLD_NOW | RTLD_GLOBAL);
  void* start = cocotb ? dlsym(cocotb, "vlog_startup_routines_bootstrap") : nullptr;
  if (!start) return std::puts(dlerror()), 1;

  Verilated::commandArgs(argc, argv);
  Verilated::fatalOnVpiError(false);
  Verilated::traceEverOn(VM_TRACE);
  Vdesign design("");
#if VM_TRACE
  VerilatedVcdC waveform;
  design.trace(&waveform, 99);
  waveform.open("waveform.vcd");
#endif

  reinterpret_cast<void (*)()>(start)();
  VerilatedVpi::callCbs(cbStartOfSimulation);
  while (!Verilated::gotFinish()) {
    // A bench sees a clock's edge before the design does, and its writes are applied after.
    for (bool is_unsettled = true; is_unsettled;) {
      report_changes();
      design.eval();
      is_unsettled = report_changes();
      is_unsettled |= VerilatedVpi::callCbs(cbReadWriteSynch);
      is_unsettled |= apply_writes<VerilatedVpi>(0);
    }
    VerilatedVpi::callCbs(cbReadOnlySynch);
#if VM_TRACE
    waveform.dump(Verilated::time());
#endif
    const uint64_t next = VerilatedVpi::cbNextDeadline();
    if (next == UINT64_MAX) break;
    Verilated::time(next);
    VerilatedVpi::callCbs(cbNextSimTime);
    VerilatedVpi::callTimedCbs();
  }
  VerilatedVpi::callCbs(cbEndOfSimulation);
#if VM_TRACE
  waveform.close();
#endif
  design.final();
}
