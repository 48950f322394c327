// Another master of main memory. memory.py describes its traffic.

#pragma once

#include <algorithm>
#include <deque>

#include "bus.h"

struct Traffic {
  enum Pattern : uint64_t { SEQUENTIAL, RANDOM, ONE_BANK } pattern;
  uint64_t burst_beats, in_flight, spell_cycles;
  double writes, load;
  uint64_t base, span, bank_stride;
};

class Competitor {
 public:
  Competitor(const Bus& bus, const Traffic& traffic, uint64_t seed)
      : bus(bus), traffic(traffic), random(seed),
        burst_bytes(traffic.burst_beats * bus.word_bytes) {
    for (uint64_t& offset : cursors) offset = any_offset();
    for (const AddressChannel* channel : {&bus.ar, &bus.aw}) {
      channel->len.set(traffic.burst_beats - 1);
      channel->size.set(__builtin_ctzll(bus.word_bytes));
      channel->burst.set(INCR);
    }
    for (uint64_t k = 0; k < bus.word_bytes; ++k) bus.w.strb.value[k / 8] |= 1 << k % 8;
    bus.r.ready.raise_if(true);
    bus.b.ready.raise_if(true);
    will_write = random.chance(traffic.writes);
    is_resting = traffic.spell_cycles && random.chance(0.5);
  }

  void drive(uint64_t cycle) {
    if (traffic.spell_cycles && random.chance(1.0 / traffic.spell_cycles)) is_resting = !is_resting;
    if (!is_resting) credit = std::min<double>(credit + traffic.load, 2 * traffic.burst_beats);
    const bool is_due = !is_resting && (traffic.load >= 1 || credit >= traffic.burst_beats);
    if (is_due && !is_asking[will_write] && asked[0].size() + asked[1].size() < traffic.in_flight)
      ask(cycle);
    bus.ar.valid.raise_if(is_asking[0]);
    bus.aw.valid.raise_if(is_asking[1]);
    bus.w.valid.raise_if(unsent);
    bus.w.last.raise_if(unsent % traffic.burst_beats == 1 % traffic.burst_beats);
  }

  void sample(uint64_t cycle) {
    if (bus.ar.moves()) is_asking[0] = false;
    if (bus.aw.moves()) is_asking[1] = false;
    if (bus.w.moves()) --unsent;
    if (bus.r.moves() && bus.r.last.is_high()) finish(asked[0], cycle);
    if (bus.b.moves()) finish(asked[1], cycle);
  }

  // Of finished bursts. A burst waits from when it is first offered to its last response.
  uint64_t bytes = 0, bursts = 0, waited = 0, longest_wait = 0;

 private:
  uint64_t any_offset() { return random.next() % (traffic.span / burst_bytes) * burst_bytes; }

  uint64_t next_offset(uint64_t& cursor) {
    if (traffic.pattern == Traffic::RANDOM) return any_offset();
    cursor += traffic.pattern == Traffic::ONE_BANK ? traffic.bank_stride : burst_bytes;
    return cursor %= traffic.span;
  }

  void ask(uint64_t cycle) {
    (will_write ? bus.aw : bus.ar).addr.set(traffic.base + next_offset(cursors[will_write]));
    is_asking[will_write] = true;
    asked[will_write].push_back(cycle);
    if (will_write) unsent += traffic.burst_beats;
    credit = std::max(0.0, credit - traffic.burst_beats);
    will_write = random.chance(traffic.writes);
  }

  void finish(std::deque<uint64_t>& since, uint64_t cycle) {
    if (since.empty()) throw Violation(std::string(bus.name) + ": an answer came unasked");
    bytes += burst_bytes;
    ++bursts;
    waited += cycle - since.front();
    longest_wait = std::max(longest_wait, cycle - since.front());
    since.pop_front();
  }

  const Bus bus;
  const Traffic traffic;
  Random random;
  const uint64_t burst_bytes;
  // Reads, then writes
  uint64_t cursors[2];
  bool is_asking[2] = {};
  std::deque<uint64_t> asked[2];
  uint64_t unsent = 0;
  double credit = 0;
  bool will_write, is_resting;
};
