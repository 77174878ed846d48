// A decode step, or a pass of the draft layer: one CUDA graph for each size of window.
//
// Before a step the host writes its rows, the tables' edits and the spare slots into mapped memory. The
// tables themselves live on the GPU, so a layer whose experts are all resident never involves the host. While
// the step starts, the host reads its n-grams. Afterwards it reads where each expert was found, and which
// have landed in the spare slots.
#pragma once

#include <array>

#include "engine/backend/cuda/window_pass.h"
#include "engine/backend/expert_cache/miss_split.h"
#include "engine/backend/expert_cache/residency.h"

namespace strata::cuda {

struct StepReport {
  double seconds = 0;  // from the launch to the end
  backend::Effort link;
  backend::Effort cpu;
  // How long the GPU had nothing else to do.
  double link_wait_seconds = 0;
  double cpu_wait_seconds = 0;
  double disk_wait_seconds = 0;
  bool repeated = false;  // The host was late, so the step ran twice.
};

// Which layers a window passes through.
enum class Stack { model, draft_layer };

class Decoder {
 public:
  // Captures the graphs, and starts the CPU expert server. The arguments must outlive the decoder.
  Decoder(const DeviceModel& model, Head& head, const SlabMemory& slabs, backend::Residency& residency,
          const CpuPlan& cpus);

  [[nodiscard]] backend::CpuExpertServer& server() { return server_; }
  [[nodiscard]] const backend::CpuExpertServer& server() const { return server_; }

  // Throws DeviceFault if the GPU or the pool fails, and ReadError if the disk does.
  StepReport step(Stack stack, std::span<const backend::Row> window, backend::Division division);

  // The widest window that there is a graph for.
  [[nodiscard]] int most_rows(Stack stack) const { return static_cast<int>(graphs_of(stack).size()); }

  // A step on made-up tokens, which the cache never hears of. It leaves rubbish in sequence 0, which must
  // hold a window.
  StepReport warm_up(Stack stack, int rows, backend::Division division);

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
  StepReport run(Stack stack, int rows, const std::function<void()>& meanwhile);
  void repeat(Stack stack, int rows);
  void add_times(StepReport& report, Stack stack, int rows, const backend::ServerReport& served) const;
  [[nodiscard]] std::span<const RoutedChoice> routed_choices(int layer, int rows) const;
  void record_choices(Stack stack, int rows);

  const DeviceModel& model_;
  Head& head_;
  const SlabMemory& slabs_;
  backend::Residency& residency_;
  const backend::ExpertSizes& sizes_;
  OnDevice<DeviceBuffers> device_;
  Mapped<HostBuffers> host_;
  std::array<std::vector<Graph>, 2> graphs_;  // by stack, then by rows
  backend::CpuExpertServer server_;
};

}  // namespace strata::cuda
