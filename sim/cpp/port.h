// One AXI4 slave port of main memory. It checks its master, and answers each direction in order.

#pragma once

#include <cmath>
#include <deque>

#include "bus.h"
#include "store.h"

struct Burst {
  uint64_t address, id, beats, beat_bytes;
  uint64_t since;  // The cycle from which the memory can serve it
  uint64_t moved = 0, served = 0;
  Response response = OKAY;

  uint64_t address_of(uint64_t beat) const { return (address / beat_bytes + beat) * beat_bytes; }
};

// The bursts of one direction, from their address to their last response.
class Queue {
 public:
  explicit Queue(bool is_write) : is_write(is_write) {}

  // The oldest burst that waits for the memory. A write does once all its data has come.
  Burst* waiting() {
    if (served == bursts.size()) return nullptr;
    Burst& burst = bursts[served];
    return is_write && burst.moved < burst.beats ? nullptr : &burst;
  }

  // The memory moves the next `beats` of the waiting burst, from `first` on and `step` apart.
  void serve(uint64_t beats, double first, double step) {
    Burst& burst = bursts[served];
    burst.served += beats;
    const bool is_whole = burst.served == burst.beats;
    served += is_whole;
    for (uint64_t beat = is_write ? beats - is_whole : 0; beat < beats; ++beat)
      answers.push_back(std::ceil(first + beat * step));
  }

  bool has_answer(uint64_t cycle) const { return !answers.empty() && answers.front() <= cycle; }

  const bool is_write;
  std::deque<Burst> bursts;
  std::deque<uint64_t> answers;  // The cycle of each beat of read data, or of each write response
  size_t served = 0;
};

// Holds a master to the rule that an offer stands, unchanged, until it is taken.
class Offer {
 public:
  bool is_broken(const Handshake& channel, std::initializer_list<const Pin*> payload) {
    const bool was_waiting = is_waiting;
    is_waiting = channel.valid.is_high() && !channel.ready.is_high();
    if (!was_waiting && !is_waiting) return false;
    bool has_changed = !channel.valid.is_high();
    uint8_t* kept = held;
    for (const Pin* pin : payload) {
      has_changed |= std::memcmp(kept, pin->value, pin->bytes) != 0;
      std::memcpy(kept, pin->value, pin->bytes);
      kept += pin->bytes;
    }
    return was_waiting && has_changed;
  }

 private:
  bool is_waiting = false;
  uint8_t held[2 * MOST_WORD_BYTES] = {};
};

class Port {
 public:
  // With no store, only the timing of the traffic counts.
  Port(const Bus& bus, Store* store, uint64_t depth, double pauses, uint64_t seed)
      : bus(bus), store(store), depth(depth), pauses(pauses), random(seed) {}

  void drive(uint64_t cycle) {
    bus.ar.ready.raise_if(reads.bursts.size() < depth && !pause());
    bus.aw.ready.raise_if(writes.bursts.size() < depth && !pause());
    bus.w.ready.raise_if(filled < writes.bursts.size() && !pause());
    if (!is_reading && reads.has_answer(cycle) && !pause()) offer_data();
    if (!is_responding && writes.has_answer(cycle) && !pause()) offer_response();
    bus.r.valid.raise_if(is_reading);
    bus.b.valid.raise_if(is_responding);
  }

  // Says whether anything moved.
  bool sample(uint64_t cycle) {
    if (is_idle() && !bus.ar.valid.is_high() && !bus.aw.valid.is_high() && !pauses) return false;
    check_offers();
    bool moved = false;
    if (bus.w.moves()) take_data(cycle), moved = true;
    if (bus.ar.moves()) take_address(bus.ar, reads, cycle), moved = true;
    if (bus.aw.moves()) take_address(bus.aw, writes, cycle), moved = true;
    if (bus.r.moves()) finish_beat(), moved = true;
    if (bus.b.moves()) finish_write(), moved = true;
    return moved;
  }

  bool is_idle() const { return reads.bursts.empty() && writes.bursts.empty(); }
  bool is_design() const { return store; }

  Queue reads{false}, writes{true};
  uint64_t bytes_read = 0, bytes_written = 0, bursts = 0, most_in_flight = 0;

 private:
  bool pause() { return random.chance(pauses); }

  [[noreturn]] void refuse(const std::string& what) const {
    throw Violation(std::string(bus.name) + ": " + what);
  }

  void check_offers() {
    const AddressChannel &ar = bus.ar, &aw = bus.aw;
    if (ar_offer.is_broken(ar, {&ar.addr, &ar.len, &ar.size, &ar.id}))
      refuse("ARVALID fell, or the address changed, before ARREADY");
    if (aw_offer.is_broken(aw, {&aw.addr, &aw.len, &aw.size, &aw.id}))
      refuse("AWVALID fell, or the address changed, before AWREADY");
    if (w_offer.is_broken(bus.w, {&bus.w.data, &bus.w.strb, &bus.w.last}))
      refuse("WVALID fell, or the data changed, before WREADY");
  }

  void take_address(const AddressChannel& channel, Queue& queue, uint64_t cycle) {
    const Burst burst = {channel.addr.get(), channel.id.get(), channel.len.get() + 1,
                         uint64_t{1} << channel.size.get(), cycle};
    if (channel.burst.get() != INCR) refuse("only INCR bursts are served");
    if (burst.beat_bytes > bus.word_bytes) refuse("a burst's beats are wider than the bus");
    if (burst.address / PAGE_BYTES != burst.address_of(burst.beats - 1) / PAGE_BYTES)
      refuse("the burst at " + hex(burst.address) + " crosses a 4 KB boundary");
    queue.bursts.push_back(burst);
    ++bursts;
    most_in_flight = std::max<uint64_t>(most_in_flight, queue.bursts.size());
  }

  uint64_t word_of(const Burst& burst) const {
    return burst.address_of(burst.moved) & ~(bus.word_bytes - 1);
  }

  void offer_data() {
    const Burst& burst = reads.bursts.front();
    bus.r.resp.set(store ? store->read(word_of(burst), bus.word_bytes, bus.r.data.value) : OKAY);
    bus.r.id.set(burst.id);
    bus.r.last.raise_if(burst.moved + 1 == burst.beats);
    is_reading = true;
  }

  void finish_beat() {
    Burst& burst = reads.bursts.front();
    bytes_read += burst.beat_bytes;
    is_reading = false;
    reads.answers.pop_front();
    if (++burst.moved == burst.beats) reads.bursts.pop_front(), --reads.served;
  }

  void take_data(uint64_t cycle) {
    Burst& burst = writes.bursts[filled];
    if (bus.w.last.is_high() != (burst.moved + 1 == burst.beats))
      refuse("WLAST is not on the last beat of the burst at " + hex(burst.address));
    const uint64_t strobed = count_strobes(burst);
    bytes_written += strobed;
    if (store) {
      const Response response =
          store->write(word_of(burst), bus.word_bytes, bus.w.data.value, bus.w.strb.value, strobed);
      if (response != OKAY) burst.response = response;
    }
    if (++burst.moved == burst.beats) ++filled, burst.since = cycle;
  }

  uint64_t count_strobes(const Burst& burst) const {
    const uint8_t* strobes = bus.w.strb.value;
    uint64_t count = 0;
    for (uint64_t k = 0; 8 * k < bus.word_bytes; ++k) count += __builtin_popcount(strobes[k]);
    const uint64_t start = burst.address_of(burst.moved), word = word_of(burst);
    const uint64_t first = std::max(start, burst.address) - word;
    const uint64_t end = start + burst.beat_bytes - word;
    if (end - first < bus.word_bytes)
      for (uint64_t k = 0; k < bus.word_bytes; ++k)
        if ((k < first || k >= end) && strobes[k / 8] >> k % 8 & 1)
          refuse("WSTRB marks a byte outside its beat, in the burst at " + hex(burst.address));
    return count;
  }

  void offer_response() {
    bus.b.resp.set(writes.bursts.front().response);
    bus.b.id.set(writes.bursts.front().id);
    is_responding = true;
  }

  void finish_write() {
    is_responding = false;
    writes.answers.pop_front();
    writes.bursts.pop_front();
    --writes.served, --filled;
  }

  const Bus bus;
  Store* const store;
  const uint64_t depth;
  const double pauses;
  Random random;
  Offer ar_offer, aw_offer, w_offer;
  size_t filled = 0;  // Writes whose data has all come
  bool is_reading = false, is_responding = false;
};
