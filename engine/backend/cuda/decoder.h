// One card's part of a decode step, or a pass of the draft layer: one CUDA graph for each size of window.
//
// Before a step the host writes its rows, the tables' edits and the spare slots into mapped memory. The
// tables themselves live on the GPU, so a layer whose experts are all resident never involves the host. While
// the step starts, the host reads its n-grams. Afterwards it reads where each expert was found, and which
// have landed in the spare slots.
//
// A graph before the last card's ends by writing the residual to mapped memory, and the next card's stream
// waits for it. A stall is handed on in the same way.
#pragma once

#include <array>

#include "engine/backend/cuda/window_pass.h"
#include "engine/backend/expert_cache/miss_split.h"
#include "engine/backend/expert_cache/residency.h"

namespace strata::cuda {

struct StepReport {
  backend::Effort link;
  backend::Effort cpu;
  // How long the GPU had nothing else to do.
  double link_wait_seconds = 0;
  double cpu_wait_seconds = 0;
  double disk_wait_seconds = 0;
};

// Which layers a window passes through.
enum class Stack { model, draft_layer };

class Decoder {
 public:
  // Captures the graphs. `head` is null on a card before the last, and `previous` on the first. The arguments
  // must outlive the decoder.
  Decoder(const DeviceModel& model, Head* head, const SlabMemory& slabs, backend::Residency& residency,
          const Decoder* previous);

  [[nodiscard]] const MailboxView& mail() const { return host_.mail; }
  // The widest window that there is a graph for.
  [[nodiscard]] int most_rows(Stack stack) const { return static_cast<int>(graphs_of(stack).size()); }

  // A step calls these in order, and each on all the cards before the next. They throw DeviceFault if the GPU
  // or the pool fails. A warm-up reads no n-grams, and offers no spare slots.
  [[nodiscard]] backend::ReadFailures launch(Stack stack, std::span<const backend::Row> window,
                                             backend::Division division, backend::CpuExpertServer::Step step);
  void await() const { finish(model_.gpu().stream()); }
  // Returns whether the host was late, so that the step had to run again.
  bool repeat_if_stalled(const backend::CpuExpertServer& server);
  [[nodiscard]] StepReport report(const backend::ServerReport& served) const;
  // Tells the cache what the step has used, and fills in the readouts. Not after a warm-up.
  void deliver(std::span<const backend::Row> window, const backend::ServerReport& served);

  // See Backend.
  void keep_drafts(int sequence, int count) const;

 private:
  struct Layers {
    int first;
    int end;
  };

  [[nodiscard]] Layers layers_of(Stack stack) const;
  [[nodiscard]] const std::vector<Graph>& graphs_of(Stack stack) const {
    return graphs_[static_cast<int>(stack)];
  }
  void enqueue(Stack stack, int rows, const WindowPass::Repetition* repetition = nullptr);
  void write_rows(std::span<const backend::Row> window, backend::Division division);
  void write_unlikely_tokens(std::span<const backend::Row> window);
  void write_spares();
  void write_edits();
  [[nodiscard]] std::span<const RoutedChoice> routed_choices(int layer) const;

  const DeviceModel& model_;
  Head* head_;
  const Decoder* previous_;
  const SlabMemory& slabs_;
  backend::Residency& residency_;
  const backend::ExpertSizes& sizes_;
  OnDevice<DeviceBuffers> device_;
  Mapped<HostBuffers> host_;
  std::array<std::vector<Graph>, 2> graphs_;  // by stack, then by rows
  Event done_ = make_event();
  // Of the latest step.
  Stack stack_ = Stack::model;
  int rows_ = 0;
};

}  // namespace strata::cuda
