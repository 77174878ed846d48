// How a running decode step asks the CPU for experts. The mailbox lies in mapped memory, and each flag
// has one writer, who stores it with release after writing what it announces.
#pragma once

#include <cstdint>

#include "kernels/limits.h"

namespace strata {

enum class ExpertSource : uint8_t { resident, fetched, cpu };

// An expert, and the rows that chose it.
struct ExpertUse {
  int expert;
  int row_count;
  uint16_t rows[kMaxWindow];
  uint8_t places[kMaxWindow];  // the expert's place among that row's choices
};

struct Mailbox {
  // Written by the GPU. `request` counts its requests.
  alignas(64) uint32_t request;
  int layer;
  int use_count;
  ExpertUse uses[kMaxWindow * kMostExpertsUsed];

  // Written by the CPU. `response` is the last request whose outputs are complete.
  alignas(64) uint32_t response;
};

// The mailbox and the vectors that go with it. A row has `places` outputs: its choices in the router's
// order, then the shared expert's if there is one.
struct MailboxView {
  Mailbox* mailbox = nullptr;
  float* inputs = nullptr;   // [kMaxWindow][width]
  float* outputs = nullptr;  // [kMaxWindow][places][width]
  int places = 0;
};

}  // namespace strata
