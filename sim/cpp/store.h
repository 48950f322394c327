// What main memory holds: the buffers that Python has allocated, and nothing in between.

#pragma once

#include <algorithm>
#include <map>
#include <vector>

#include "bus.h"

class Store {
 public:
  // `data` is null to take the buffer away.
  void map(uint64_t address, uint8_t* data, uint64_t bytes) {
    if (data) buffers[address + bytes] = {address, bytes, data};
    else buffers.erase(address + bytes);
  }

  void fail(uint64_t address, uint64_t bytes) {
    if (bytes) failing.push_back({address, bytes, nullptr});
    else failing.clear();
  }

  // A word may reach past either end of a buffer. Those bytes read as junk.
  Response read(uint64_t address, uint64_t bytes, uint8_t* word) {
    const Range* buffer = find(address, bytes);
    if (!buffer || !buffer->holds(address, bytes)) std::memset(word, JUNK, bytes);
    if (!buffer) return ++stray_reads, DECERR;
    if (fails(address, bytes)) return std::memset(word, JUNK, bytes), SLVERR;
    const uint64_t start = std::max(address, buffer->address);
    const uint64_t end = std::min(address + bytes, buffer->address + buffer->bytes);
    std::memcpy(word + (start - address), buffer->data + (start - buffer->address), end - start);
    return OKAY;
  }

  Response write(uint64_t address, uint64_t bytes, const uint8_t* word, const uint8_t* strobes,
                 uint64_t strobed) {
    if (!strobed) return OKAY;
    if (fails(address, bytes)) return SLVERR;
    const Range* buffer = find(address, bytes);
    if (strobed == bytes && buffer && buffer->holds(address, bytes)) {
      std::memcpy(buffer->data + (address - buffer->address), word, bytes);
      return OKAY;
    }
    Response response = OKAY;
    for (uint64_t k = 0; k < bytes; ++k) {
      if (!(strobes[k / 8] >> k % 8 & 1)) continue;
      if (!buffer || !buffer->holds(address + k, 1)) response = DECERR;
      else buffer->data[address + k - buffer->address] = word[k];
    }
    stray_writes += response != OKAY;
    return response;
  }

  uint64_t stray_reads = 0, stray_writes = 0;

 private:
  struct Range {
    uint64_t address, bytes;
    uint8_t* data;

    bool holds(uint64_t start, uint64_t count) const {
      return address <= start && start + count <= address + bytes;
    }
    bool meets(uint64_t start, uint64_t count) const {
      return start < address + bytes && address < start + count;
    }
  };

  const Range* find(uint64_t address, uint64_t bytes) const {
    const auto next = buffers.upper_bound(address);
    return next != buffers.end() && next->second.meets(address, bytes) ? &next->second : nullptr;
  }

  bool fails(uint64_t address, uint64_t bytes) const {
    for (const Range& range : failing)
      if (range.meets(address, bytes)) return true;
    return false;
  }

  std::map<uint64_t, Range> buffers;  // By their ends
  std::vector<Range> failing;
};
