// How the libraries face Python. verilator.py loads them.

#pragma once

#include <cstdint>
#include <new>

#define EXPORT extern "C" __attribute__((visibility("default"))) int64_t

// An exception cannot pass through ctypes. Python raises MemoryError for this result instead.
constexpr int64_t NO_MEMORY = INT64_MIN;
#define CATCH_NO_MEMORY catch (const std::bad_alloc&) { return NO_MEMORY; }

inline int64_t address_of(const void* pointer) { return reinterpret_cast<intptr_t>(pointer); }
