// Runs transfers (see transfer.py) on a Verilated design. Python loads it as a shared library.

#include <cstdint>
#include <cstring>
#include <vector>

#include "Vdesign.h"
#include "verilated.h"
#if VM_TRACE
#include "verilated_vcd_c.h"
#endif

namespace {

struct Field {
  void* port;
  size_t bytes;
  size_t words;
};

struct Channel {
  CData* valid;
  CData* ready;
  std::vector<Field> fields;
  std::vector<uint32_t> record = {};
  const uint32_t* beats = nullptr;
  uint64_t count = 0;
  uint64_t moved = 0;
  bool ended = false;

  size_t words() const {
    size_t total = 0;
    for (const Field& field : fields) total += field.words;
    return total;
  }

  void drive(const uint32_t* beat) const {
    for (const Field& field : fields) {
      std::memcpy(field.port, beat, field.bytes);
      beat += field.words;
    }
  }

  void note(uint32_t cycle) {
    record.push_back(cycle);
    record.push_back(*ready);
    for (const Field& field : fields) {
      record.resize(record.size() + field.words);
      std::memcpy(&*(record.end() - field.words), field.port, field.bytes);
    }
  }

  bool is_last() const { return *static_cast<CData*>(fields[0].port); }
};

// Defines channels_of(Vdesign&): the parameters, the input, and then the outputs.
#include "channels.h"

enum Ending { RUNNING, COMPLETE, RESET, HUNG, RAN_ON };
constexpr size_t PARAMETERS = 0, INPUT = 1, OUTPUTS = 2;

struct Transfer {
  const uint32_t* parameters;
  uint64_t parameter_count;
  const uint32_t* beats;
  uint64_t beat_count;
  const uint32_t* idle;
  const uint8_t* stalls;
  uint64_t stall_count;
  uint64_t most_beats;
  uint64_t timeout_cycles;
  uint64_t linger;
  uint64_t reset_after;
};

class Harness {
 public:
  Harness() : design(&prepared_context()), channels(channels_of(design)) { reset(); }

  void start(const Transfer& next) {
    transfer = next;
    cycle = quiet = lingered = 0;
    for (Channel& channel : channels) {
      channel.record.clear();
      channel.moved = 0;
      channel.ended = false;
    }
    channels[PARAMETERS].beats = next.parameters;
    channels[PARAMETERS].count = next.parameter_count;
    channels[INPUT].beats = next.beats;
    channels[INPUT].count = next.beat_count;
  }

  Ending run(uint64_t cycles) {
    Verilated::threadContextp(&context);
    for (; cycles; --cycles) {
      const std::vector<uint32_t>& taken = channels[INPUT].record;
      if (transfer.reset_after && !taken.empty() && cycle == taken[0] + transfer.reset_after)
        return reset(), RESET;
      if (is_complete() && lingered++ == transfer.linger) return COMPLETE;
      if (!lingered && quiet > transfer.timeout_cycles) return reset(), HUNG;
      for (size_t k = OUTPUTS; k < channels.size(); ++k)
        if (channels[k].moved > transfer.most_beats) return reset(), RAN_ON;
      step();
    }
    return RUNNING;
  }

#if VM_TRACE
  void record_waveform(const char* path) {
    design.trace(&waveform, 99);
    waveform.open(path);
  }
  VerilatedVcdC waveform;
#endif

  VerilatedContext context;
  Vdesign design;
  std::vector<Channel> channels;
  uint64_t cycle = 0;

 private:
  Transfer transfer = {};
  uint64_t quiet = 0, lingered = 0;

  VerilatedContext& prepared_context() {
    context.threads(1);
    context.traceEverOn(VM_TRACE);
    return context;
  }

  void set_clock(bool level) {
    design.clk = level;
    design.eval();
#if VM_TRACE
    if (waveform.isOpen()) waveform.dump(context.time());
#endif
    context.timeInc(5000);
  }

  void reset() {
    for (size_t k = 0; k < OUTPUTS; ++k) *channels[k].valid = 0;
    design.rst = 1;
    set_clock(0);
    set_clock(1);
    design.rst = 0;
  }

  bool is_complete() const {
    for (size_t k = 0; k < channels.size(); ++k)
      if (k < OUTPUTS ? channels[k].moved < channels[k].count : !channels[k].ended) return false;
    return true;
  }

  void step() {
    const uint8_t stalls = lingered ? 0 : transfer.stalls[cycle % transfer.stall_count];
    const bool is_loaded = channels[PARAMETERS].moved == channels[PARAMETERS].count;
    for (size_t k = 0; k < channels.size(); ++k) {
      Channel& channel = channels[k];
      const bool stalled = stalls >> k & 1;
      if (k >= OUTPUTS) {
        *channel.ready = !stalled;
      } else if (!*channel.valid) {
        *channel.valid = !stalled && channel.moved < channel.count && (k != INPUT || is_loaded);
        if (*channel.valid) channel.drive(channel.beats + channel.moved * channel.words());
        else if (k == INPUT) channel.drive(transfer.idle);
      }
    }
    set_clock(0);

    bool sent[OUTPUTS] = {};
    ++quiet;
    for (size_t k = 0; k < channels.size(); ++k) {
      Channel& channel = channels[k];
      if (!*channel.valid) continue;
      if (k >= OUTPUTS) channel.note(cycle);
      if (!*channel.ready) continue;
      quiet = 0;
      ++channel.moved;
      if (k == INPUT) channel.record.push_back(cycle);
      if (k < OUTPUTS) sent[k] = true;
      else channel.ended |= channel.is_last();
    }
    set_clock(1);
    for (size_t k = 0; k < OUTPUTS; ++k)
      if (sent[k]) *channels[k].valid = 0;
    ++cycle;
  }
};

}  // namespace

#define EXPORT extern "C" __attribute__((visibility("default")))

EXPORT void* harness_open() { return new Harness; }

EXPORT void harness_close(Harness* harness) {
  Verilated::threadContextp(&harness->context);
#if VM_TRACE
  harness->waveform.close();
#endif
  delete harness;
}

#if VM_TRACE
EXPORT void harness_record_waveform(Harness* harness, const char* path) {
  harness->record_waveform(path);
}
#endif

EXPORT void harness_start(Harness* harness, const Transfer* transfer) { harness->start(*transfer); }

EXPORT int harness_run(Harness* harness, uint64_t cycles) { return harness->run(cycles); }

EXPORT uint64_t harness_cycles(Harness* harness) { return harness->cycle; }

// Copies a channel's record to `words` unless that is null, and returns its length.
EXPORT uint64_t harness_record(Harness* harness, uint64_t channel, uint32_t* words) {
  const std::vector<uint32_t>& record = harness->channels[channel].record;
  if (words) std::memcpy(words, record.data(), record.size() * sizeof(uint32_t));
  return record.size();
}
