// The wires of AXI buses, wherever they live: in a Verilated model, or in Python's spare storage.
// system.py lists the same members in the same order.

#pragma once

#include <cstdint>
#include <cstdio>
#include <cstring>
#include <stdexcept>
#include <string>

// The design broke a rule of the bus. what() is shown to the user.
struct Violation : std::runtime_error {
  using std::runtime_error::runtime_error;
};

enum Response : uint8_t { OKAY = 0, SLVERR = 2, DECERR = 3 };
constexpr uint64_t INCR = 1, PAGE_BYTES = 4096, MOST_WORD_BYTES = 128;
// What a design gets in the bytes that mean nothing, so that relying on them shows.
constexpr int JUNK = 0xa5;

struct Pin {
  uint8_t* value;
  uint64_t bytes;

  bool is_high() const { return *value; }
  void raise_if(bool level) const { *value = level; }

  uint64_t get() const {
    switch (bytes) {
      case 1: return *value;
      case 2: return *reinterpret_cast<uint16_t*>(value);
      case 4: return *reinterpret_cast<uint32_t*>(value);
      default: return *reinterpret_cast<uint64_t*>(value);
    }
  }

  void set(uint64_t number) const {
    switch (bytes) {
      case 1: *value = number; break;
      case 2: *reinterpret_cast<uint16_t*>(value) = number; break;
      case 4: *reinterpret_cast<uint32_t*>(value) = number; break;
      default: *reinterpret_cast<uint64_t*>(value) = number;
    }
  }
};

struct Handshake {
  Pin valid, ready;

  bool moves() const { return valid.is_high() && ready.is_high(); }
};

struct AddressChannel : Handshake {
  Pin addr, len, size, burst, id;
};

struct WriteChannel : Handshake {
  Pin data, strb, last;
};

struct ResponseChannel : Handshake {
  Pin resp, id;
};

struct ReadChannel : ResponseChannel {
  Pin data, last;
};

// AXI4, or AXI4-Lite with the missing wires in spare storage.
struct Bus {
  const char* name;
  uint64_t word_bytes;
  AddressChannel ar, aw;
  WriteChannel w;
  ResponseChannel b;
  ReadChannel r;
};

inline std::string hex(uint64_t number) {
  char text[20];
  snprintf(text, sizeof text, "0x%llx", static_cast<unsigned long long>(number));
  return text;
}

// SplitMix64. The standard library's distributions differ between compilers.
class Random {
 public:
  explicit Random(uint64_t seed) : state(seed) {}

  uint64_t next() {
    uint64_t mixed = state += 0x9e3779b97f4a7c15;
    mixed = (mixed ^ mixed >> 30) * 0xbf58476d1ce4e5b9;
    mixed = (mixed ^ mixed >> 27) * 0x94d049bb133111eb;
    return mixed ^ mixed >> 31;
  }

  double fraction() { return (next() >> 11) * 0x1p-53; }
  bool chance(double probability) { return probability > 0 && fraction() < probability; }

 private:
  uint64_t state;
};
