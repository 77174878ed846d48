// Reads routed experts from the model's file. An expert is a few ranges there, and one piece in memory.
#pragma once

#include <atomic>
#include <functional>
#include <shared_mutex>
#include <span>

#include "engine/backend/expert_cache/slabs.h"
#include "engine/model/gguf/direct_reader.h"
#include "engine/model/model.h"

namespace strata::backend {

ExpertSizes expert_sizes(const model::Model& model);

struct ExpertRead {
  ExpertId expert = 0;
  uint8_t* to = nullptr;  // ExpertLayout::bytes
};

// Tests put a simulated disk behind it.
class ExpertReader {
 public:
  // All at once. Any thread may call it. After an Error, any of the targets may hold rubbish.
  virtual void read(std::span<const ExpertRead> experts) const = 0;

 protected:
  ~ExpertReader() = default;
};

class ExpertFile final : public ExpertReader {
 public:
  // `model` must outlive it.
  explicit ExpertFile(const model::Model& model) : model_(model) {}

  // Past the page cache, which would only hold what RAM has or can do without.
  void read(std::span<const ExpertRead> experts) const override;
  // The same, but a matrix at a time, and only between the calls of `read`. A disk serves its queue in order,
  // so a step would otherwise wait for all of these.
  void read_in_background(std::span<const ExpertRead> experts) const;
  [[nodiscard]] uint64_t bytes_read() const { return bytes_read_; }  // by those two

  // For the start, on all the CPUs. If these are all the experts they pass through the page cache, which
  // makes the next start quick where RAM is plentiful.
  void load(std::span<const ExpertRead> experts, const model::LoadContext& load) const;

 private:
  using ReadRanges = std::function<void(std::span<const gguf::TensorRead>)>;

  void read_and_count(std::span<const gguf::TensorRead> ranges) const;
  void read_by(const ReadRanges& read, std::span<const ExpertRead> experts) const;
  [[nodiscard]] std::vector<gguf::TensorRead> ranges_of(std::span<const ExpertRead> experts) const;
  void read_down_slices(const ReadRanges& read, int layer, std::span<const ExpertRead> experts) const;

  const model::Model& model_;
  gguf::DirectReader reader_{kDepth, kPieceBytes};
  mutable std::atomic<uint64_t> bytes_read_ = 0;
  mutable std::shared_mutex foreground_;  // `read` shares it

  // One expert is several pieces, so that the first are copied out while the disk works on the rest.
  // NVMe drives are rated at this queue depth.
  static constexpr int kDepth = 32;
  static constexpr size_t kPieceBytes = 256 * kKiB;
};

}  // namespace strata::backend
