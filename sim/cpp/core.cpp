// The testbench of a bare core: it runs the transfers of core.py on any model.cpp.

#include <cstdint>
#include <cstring>
#include <vector>

#include "export.h"

namespace {

struct Field {
  void* port;
  size_t bytes;
  size_t words;
};

struct Channel {
  uint8_t* valid;
  uint8_t* ready;
  std::vector<Field> fields = {};
  size_t words = 0;  // Of a beat
  std::vector<uint32_t> record = {};
  const uint32_t* beats = nullptr;
  uint64_t count = 0;
  uint64_t moved = 0;
  bool ended = false;

  void drive(const uint32_t* beat) const {
    for (const Field& field : fields) {
      std::memcpy(field.port, beat, field.bytes);
      beat += field.words;
    }
  }

  void note(uint32_t cycle) {
    record.push_back(cycle);
    record.push_back(*ready);
    record.resize(record.size() + words);
    uint32_t* beat = record.data() + record.size() - words;
    for (const Field& field : fields) {
      std::memcpy(beat, field.port, field.bytes);
      beat += field.words;
    }
  }

  bool is_last() const { return *static_cast<uint8_t*>(fields[0].port); }
};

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

struct Design {
  int64_t (*evaluate)(void*);
  void* model;
  uint8_t *clock, *reset;
};

class Testbench {
 public:
  explicit Testbench(const Design& design) : design(design) { reset(); }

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

  std::vector<Channel> channels;  // The parameters, the input, and then the outputs
  uint64_t cycle = 0;

 private:
  const Design design;
  Transfer transfer = {};
  uint64_t quiet = 0, lingered = 0;

  void set_clock(bool level) {
    *design.clock = level;
    design.evaluate(design.model);
  }

  void reset() {
    for (size_t k = 0; k < OUTPUTS && k < channels.size(); ++k) *channels[k].valid = 0;
    *design.reset = 1;
    set_clock(0);
    set_clock(1);
    *design.reset = 0;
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
        if (*channel.valid) channel.drive(channel.beats + channel.moved * channel.words);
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

EXPORT core_open(int64_t (*evaluate)(void*), void* model, uint8_t* clock, uint8_t* reset) try {
  return address_of(new Testbench({evaluate, model, clock, reset}));
} CATCH_NO_MEMORY

EXPORT core_close(Testbench* bench) { return delete bench, 0; }

EXPORT core_add_channel(Testbench* bench, uint8_t* valid, uint8_t* ready) try {
  return bench->channels.push_back({valid, ready}), 0;
} CATCH_NO_MEMORY

// To the channel that was added last.
EXPORT core_add_field(Testbench* bench, void* port, uint64_t bytes, uint64_t words) try {
  bench->channels.back().fields.push_back({port, bytes, words});
  return bench->channels.back().words += words;
} CATCH_NO_MEMORY

EXPORT core_start(Testbench* bench, const Transfer* transfer) { return bench->start(*transfer), 0; }

EXPORT core_run(Testbench* bench, uint64_t cycles) try {
  return bench->run(cycles);
} CATCH_NO_MEMORY

EXPORT core_cycles(Testbench* bench) { return bench->cycle; }

// Copies a channel's record to `words` unless that is null, and returns its length.
EXPORT core_record(Testbench* bench, uint64_t channel, uint32_t* words) {
  const std::vector<uint32_t>& record = bench->channels[channel].record;
  if (words) std::memcpy(words, record.data(), record.size() * sizeof(uint32_t));
  return record.size();
}
