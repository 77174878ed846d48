#include "engine/backend/cuda/decoder.h"

#include <cmath>

#include "engine/backend/draft_vocabulary.h"
#include "engine/backend/ngram_rows.h"
#include "kernels/cuda/elementwise.h"

namespace strata::cuda {
namespace {

// What a request to the CPU takes beyond the pool's work: sending the input and collecting the results.
// An estimate: with 0, 35B at 10.5 GiB decodes within 1% of this on an H200.
constexpr double kRoundTripSeconds = 15e-6;

double seconds_between(uint64_t from_ns, uint64_t to_ns) {
  return to_ns > from_ns ? static_cast<double>(to_ns - from_ns) * 1e-9 : 0;
}

}  // namespace

Decoder::Decoder(const DeviceModel& model, Head* head, const SlabMemory& slabs, backend::Residency& residency,
                 const Decoder* previous)
    : model_(model),
      head_(head),
      previous_(previous),
      slabs_(slabs),
      residency_(residency),
      sizes_(residency.cache().sizes()),
      device_(model.shape(), sizes_, model.context()),
      host_(model, sizes_) {
  const auto capture_up_to = [&](Stack stack, int most) {
    for (int rows = 1; rows <= most; ++rows)
      graphs_[static_cast<int>(stack)].push_back(
          capture(model.gpu().stream(), [&] { enqueue(stack, rows); }));
  };
  capture_up_to(Stack::model, kMaxWindow);
  if (model.shape().draft) capture_up_to(Stack::draft_layer, std::min(kMaxWindow, model.sequences()));
}

Decoder::Layers Decoder::layers_of(Stack stack) const {
  const int count = model_.shape().layer_count();
  return stack == Stack::model ? Layers{0, count} : Layers{count, count + 1};
}

void Decoder::enqueue(Stack stack, int rows, const WindowPass::Repetition* repetition) {
  const LaunchContext& launch = model_.gpu().launch();
  copy_bytes(launch, device_.inputs.header, host_.inputs.header, host_.inputs.bytes);
  edit_table(launch, slabs_.table(), host_.edits, &device_.inputs.header->edit_count);
  const StepOutputs& outputs = device_.outputs;
  float* residual = device_.activations.residual;
  const size_t residual_bytes = sizeof(float) * rows * model_.shape().residual_width();
  if (previous_ != nullptr && stack == Stack::model) {
    copy_bytes(launch, outputs.header, previous_->host_.outputs.header, sizeof(StepOutputs::Header));
    copy_bytes(launch, residual, previous_->host_.residual, residual_bytes);
  }
  WindowPass pass({model_, head_, slabs_, sizes_, device_, host_}, rows, repetition);
  stack == Stack::model ? pass.run() : pass.draft();
  if (head_ == nullptr) copy_bytes(launch, host_.residual, residual, residual_bytes);
  const RoutedChoice* end =
      outputs.routed_choices + layers_of(stack).end * rows * model_.shape().mixture.used;
  copy_bytes(launch, host_.outputs.header, outputs.header,
             reinterpret_cast<const char*>(end) - reinterpret_cast<const char*>(outputs.header));
}

backend::ReadFailures Decoder::launch(Stack stack, std::span<const backend::Row> window,
                                      backend::Division division, backend::CpuExpertServer::Step step) {
  const bool real = step == backend::CpuExpertServer::Step::real;
  stack_ = stack;
  rows_ = static_cast<int>(window.size());
  write_rows(window, division);
  if (real && stack == Stack::draft_layer) write_unlikely_tokens(window);
  if (real) write_spares();
  write_edits();
  const std::atomic_ref ngrams_read(*host_.ngrams_read);
  ngrams_read = 0;

  cudaStream_t stream = model_.gpu().stream();
  if (previous_ != nullptr && stack == Stack::model) cuda::await(stream, previous_->done_.get());
  check(cudaGraphLaunch(graphs_of(stack)[rows_ - 1].get(), stream), "launch a step");
  if (head_ == nullptr) record(done_.get(), stream);

  backend::ReadFailures failures;
  if (real && stack == Stack::model)
    failures = backend::read_ngram_rows(model_.ngrams(), window, host_.tokens.ngram_bytes());
  ngrams_read.store(1, std::memory_order_release);
  return failures;
}

void Decoder::keep_drafts(int sequence, int count) const {
  const RowInfo* rows = host_.inputs.header->rows;
  const RowInfo* first = std::find_if(rows, rows + kMaxWindow, [&](const RowInfo& row) {
    return row.sequence == sequence && row.draft != 0;
  });
  model_.keep_drafts({sequence, static_cast<int>(first - rows), count});
}

void Decoder::write_rows(std::span<const backend::Row> window, backend::Division division) {
  host_.tokens.look_up(window);
  if (head_ != nullptr) head_->ask(window);
  describe_rows(model_.shape(), window, host_.inputs.header->rows);
  host_.inputs.header->link = {static_cast<uint32_t>(std::lround(division.pcie_frac * kWholeShare)),
                               division.by_layer ? 1U : 0U};
}

void Decoder::write_unlikely_tokens(std::span<const backend::Row> window) {
  RowRange& common = host_.inputs.header->unlikely_tokens;
  common = {};
  for (const backend::Row& row : window) {
    const auto [first, end] = backend::unlikely_tokens(row.text, model_.shape().vocabulary);
    common = {std::max(common.first, first), end};
  }
}

void Decoder::write_spares() {
  for (int size_class = 0; size_class < std::ssize(sizes_.classes); ++size_class) {
    const std::span<const backend::Slot> offered = residency_.spares(size_class);
    SpareSlots& spares = host_.inputs.spares[size_class];
    spares.count = std::min(kMostSpares, static_cast<int>(offered.size()));
    for (int i = 0; i < spares.count; ++i) spares.slots[i] = slabs_.address(offered[i]);
  }
  residency_.make_ram_spares();
}

void Decoder::write_edits() {
  int& count = host_.inputs.header->edit_count;
  count = 0;
  residency_.take_edits([&](backend::Placed edit) {
    host_.edits[count++] = {static_cast<uint64_t>(edit.expert), slabs_.address(edit.slot)};
  });
  residency_.take_ram_edits([&](backend::Placed edit) {
    host_.edits[count++] = {static_cast<uint64_t>(slabs_.pinned_table() - slabs_.table() + edit.expert),
                            model_.expert_ram().address_on_gpu(edit.slot)};
  });
}

// All else that the first run wrote is written again, to the same places.
bool Decoder::repeat_if_stalled(const backend::CpuExpertServer& server) {
  const uint32_t stalled = host_.outputs.header->stalled;
  if (stalled == 0) return false;
  cudaStream_t stream = model_.gpu().stream();
  server.await_answer();
  host_.inputs.header->edit_count = 0;  // Swaps may have landed in the table since.
  check(cudaMemsetAsync(device_.outputs.header, 0, sizeof(StepOutputs::Header), stream), "repeat a step");
  const WindowPass::Repetition repetition{server, stalled};
  enqueue(stack_, rows_, &repetition);
  finish(stream);
  return true;
}

StepReport Decoder::report(const backend::ServerReport& served) const {
  StepReport report{.cpu = served.computed};
  for (auto [layer, end] = layers_of(stack_); layer < end; ++layer) {
    const std::span<const RoutedChoice> all = routed_choices(layer);
    for (const RoutedChoice& choice : all) {
      // Rows that choose the same expert share one reading of it.
      if (choice.source == ExpertSource::fetched &&
          &*std::ranges::find(all, choice.expert, &RoutedChoice::expert) == &choice)
        report.link.bytes += model_.expert_layout(layer).bytes;
    }
    const auto& [routed, resident, fetched, cpu_answered] = host_.outputs.times[layer];
    report.cpu.seconds += cpu_answered > routed ? kRoundTripSeconds : 0;
    report.link.seconds += seconds_between(routed, fetched);
    report.link_wait_seconds += seconds_between(resident, fetched);
    report.cpu_wait_seconds += seconds_between(std::max(resident, fetched), cpu_answered);
  }
  report.disk_wait_seconds = std::min(served.disk_seconds, report.cpu_wait_seconds);
  report.cpu_wait_seconds -= report.disk_wait_seconds;
  if (stack_ == Stack::model && model_.ngrams().token_bytes() > 0)
    report.disk_wait_seconds += seconds_between(0, host_.outputs.header->ngram_wait_ns);
  return report;
}

std::span<const RoutedChoice> Decoder::routed_choices(int layer) const {
  const size_t choices = static_cast<size_t>(rows_) * model_.shape().mixture.used;
  return {host_.outputs.routed_choices + layer * choices, choices};
}

void Decoder::deliver(std::span<const backend::Row> window, const backend::ServerReport& served) {
  for (const backend::Placed& read : served.read) residency_.record_disk_read(read);
  for (auto [layer, end] = layers_of(stack_); layer < end; ++layer) {
    const SpareSlots& spares = host_.inputs.spares[sizes_.class_of_layer[layer]];
    for (const auto [expert, source, spare] : routed_choices(layer)) {
      const backend::Slot landed_in =
          spare >= 0 ? static_cast<backend::Slot>(spares.slots[spare] - slabs_.address(0)) : backend::kNoSlot;
      residency_.record(layer * sizes_.experts_per_layer + expert, source, landed_in);
    }
  }
  if (head_ != nullptr) head_->deliver(window);
}

}  // namespace strata::cuda
