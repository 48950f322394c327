// Any Verilated top level as a shared library: its ports by name, and a way to evaluate it.
// The testbench around it is a library of its own, compiled once for all designs.

#include <cstdint>
#include <vector>

#include "Vdesign.h"
#include "export.h"
#include "verilated.h"
#if VM_TRACE
#include "verilated_vcd_c.h"
#endif

namespace {

struct Port {
  const char* name;
  void* value;
  uint64_t bytes;
  uint64_t bits;
};

struct Model {
  Model() : design(&prepared_context()) {}

  VerilatedContext& prepared_context() {
    context.threads(1);
    context.traceEverOn(VM_TRACE);
    return context;
  }

  VerilatedContext context;
  Vdesign design;
#define PORT(name, bits) {#name, &design.name, sizeof design.name, bits},
  std::vector<Port> ports = {
#include "ports.h"
      {}};
#if VM_TRACE
  VerilatedVcdC waveform;
#endif
};

}  // namespace

EXPORT model_open() try { return address_of(new Model); } CATCH_NO_MEMORY

// The list ends with a port that has no name.
EXPORT model_ports(Model* model) { return address_of(model->ports.data()); }

EXPORT model_record(Model* model, const char* waveform) try {
#if VM_TRACE
  Verilated::threadContextp(&model->context);
  model->design.trace(&model->waveform, 99);
  model->waveform.open(waveform);
#endif
  return 0;
} CATCH_NO_MEMORY

// Half a clock period. Only a testbench calls it.
EXPORT model_evaluate(Model* model) {
  Verilated::threadContextp(&model->context);
  model->design.eval();
#if VM_TRACE
  if (model->waveform.isOpen()) model->waveform.dump(model->context.time());
  model->context.timeInc(5000);
#endif
  return 0;
}

EXPORT model_close(Model* model) {
  Verilated::threadContextp(&model->context);
#if VM_TRACE
  model->waveform.close();
#endif
  delete model;
  return 0;
}
