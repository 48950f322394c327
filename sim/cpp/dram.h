// When main memory serves its ports. streamhw/devices/dram.py describes the model, and bounds it.

#pragma once

#include <algorithm>
#include <vector>

#include "port.h"

// Times are in cycles of the design's clock. Memory with no banks is ideal.
struct Timing {
  double latency, pauses, bytes_per_cycle;
  double rcd, rp, cl, ras, rrd, wr, wtr, rtw, rfc, refi;
  uint64_t banks, row_bytes, depth, most_overtakes;
};

// One channel.
class Dram {
 public:
  Dram(const Timing& timing, double refresh_phase)
      : t(timing), banks(timing.banks), next_refresh(timing.refi * (1 - refresh_phase)) {}

  void serve(uint64_t cycle) {
    if (banks.empty()) return serve_at_once(cycle);
    // Commands run ahead of the data by what it takes to open a row, so other banks hide that.
    while (bus_free <= cycle + t.rp + t.rcd + t.cl) {
      if (cycle >= next_refresh) refresh(cycle);
      else if (Queue* queue = choose()) access(*queue, cycle);
      else break;
    }
  }

  std::vector<Port*> ports;
  uint64_t row_hits = 0, row_misses = 0, refreshes = 0;

 private:
  static constexpr uint64_t CLOSED = -1;

  struct Bank {
    uint64_t row = CLOSED;
    double may_open = 0, may_access = 0, may_close = 0;
  };

  void serve_at_once(uint64_t cycle) const {
    for (Port* port : ports)
      for (Queue* queue : {&port->reads, &port->writes})
        if (const Burst* burst = queue->waiting()) queue->serve(burst->beats, cycle + t.latency, 0);
  }

  // Rows are numbered across the banks, so that a stream visits each bank in turn.
  uint64_t row_of(const Burst& burst) const { return burst.address_of(burst.served) / t.row_bytes; }
  Bank& bank_of(uint64_t row) { return banks[row % banks.size()]; }

  // The oldest request, unless one needs neither a new row nor a turn of the bus.
  Queue* choose() {
    Queue *oldest = nullptr, *ready = nullptr;
    const auto keep_older = [](Queue*& best, Queue* other) {
      if (!best || other->waiting()->since < best->waiting()->since) best = other;
    };
    for (Port* port : ports)
      for (Queue* queue : {&port->reads, &port->writes})
        if (const Burst* burst = queue->waiting()) {
          keep_older(oldest, queue);
          const uint64_t row = row_of(*burst);
          if (queue->is_write == was_write && bank_of(row).row == row) keep_older(ready, queue);
        }
    if (ready && ready != oldest && overtakes < t.most_overtakes) return ++overtakes, ready;
    overtakes = 0;
    return oldest;
  }

  // Serves as much of the waiting burst as lies in one row.
  void access(Queue& queue, double now) {
    const Burst& burst = *queue.waiting();
    const uint64_t row = row_of(burst);
    const uint64_t row_left = (row + 1) * t.row_bytes - burst.address_of(burst.served);
    const uint64_t beats = std::min(burst.beats - burst.served, row_left / burst.beat_bytes);
    Bank& bank = bank_of(row);
    if (bank.row == row) ++row_hits;
    else open(bank, row, now);

    const double turn = queue.is_write == was_write ? 0 : was_write ? t.wtr + t.cl : t.rtw;
    const double start = std::max(std::max(now, bank.may_access) + t.cl, bus_free + turn);
    const double step = burst.beat_bytes / t.bytes_per_cycle;
    bus_free = start + beats * step;
    was_write = queue.is_write;
    bank.may_close = std::max(bank.may_close, was_write ? bus_free + t.wr : bus_free - t.cl);
    queue.serve(beats, start + step + t.latency, step);
  }

  void open(Bank& bank, uint64_t row, double now) {
    ++row_misses;
    if (bank.row != CLOSED) bank.may_open = std::max(now, bank.may_close) + t.rp;
    last_opened = std::max({now, bank.may_open, last_opened + t.rrd});
    bank = {row, 0, last_opened + t.rcd, last_opened + t.ras};
  }

  void refresh(double now) {
    ++refreshes;
    double quiet = std::max(now, bus_free);
    for (const Bank& bank : banks) quiet = std::max(quiet, bank.may_close);
    bus_free = quiet + t.rp + t.rfc;
    for (Bank& bank : banks) bank = {CLOSED, bus_free};
    next_refresh += t.refi;
  }

  const Timing t;
  std::vector<Bank> banks;
  double next_refresh, bus_free = 0, last_opened = 0;
  bool was_write = false;
  uint64_t overtakes = 0;
};
