// The CPU expert server, with this thread in the GPU's place and a disk that is slow or fails.
#include <gmock/gmock.h>

#include <future>

#include "engine/backend/workers/cpu_expert_server.h"
#include "engine/base/error.h"
#include "tests/support/logits.h"
#include "tests/support/random.h"
#include "tests/support/tiny_model.h"

namespace strata::test {
namespace {

using namespace backend;

class UnreliableDisk final : public ExpertReader {
 public:
  explicit UnreliableDisk(const model::Model& model) : file(model) {}

  void read(std::span<const ExpertRead> experts) const override {
    std::this_thread::sleep_for(delay);
    file.read(experts);
    for (const ExpertRead& read : experts) {
      if (read.expert != damaged) continue;
      std::fill_n(read.to, 1024, 0xFF);
      throw Error("Input/output error");
    }
  }

  ExpertFile file;
  std::chrono::milliseconds delay{};
  ExpertId damaged = -1;
};

class Server : public testing::Test {
 protected:
  static constexpr size_t kWidth = 256;
  static constexpr int kPlaces = 3;

  // With room in RAM for that share of the experts.
  void start(double share) {
    const std::vector<RamSlab> slabs =
        plan_ram_slabs(sizes_, static_cast<uint64_t>(share * static_cast<double>(model_.expert_bytes())));
    memory_ = HostMemory(slabs.back().end());
    const std::vector<Placed> first = ram_.emplace(vram_, slabs).plan_fill();
    for (const Placed& placed : first) disk_.read({{{placed.expert, memory_.data() + placed.slot}}});
    ram_->commit(first);
    CpuPlan cpus = plan_cpus(probe_machine());
    cpus.workers.assign(2, cpus.allowed.back());
    const ExpertTiers tiers{model_, memory_.data(), *ram_, disk_};
    const CpuExpertServer::Client cards[] = {
        {tiers, {idle_mailbox_.get()}}, {tiers, {mailbox_.get(), inputs_.data(), outputs_.data(), kPlaces}}};
    server_.emplace(cards, cpus);
  }

  // Row r uses experts[r].
  ServerReport step(int layer, const std::vector<int>& experts) {
    ram_->rank();
    ram_->make_spares();
    server_->set_workers(1 + random_.below(2));
    server_->begin_step();
    std::ranges::copy(random_.floats(inputs_.size()), inputs_.begin());
    mailbox_->layer = layer;
    mailbox_->use_count = static_cast<int>(experts.size());
    for (int row = 0; row < mailbox_->use_count; ++row)
      mailbox_->uses[row] = {experts[row], 1, {static_cast<uint8_t>(row)}, {1}};
    std::atomic_ref(mailbox_->request).fetch_add(1, std::memory_order_release);
    ServerReport report = server_->end_step().back();
    for (const Placed& read : report.read) {
      if (read.slot != kNoSlot) ram_->admit_landed(read);
    }
    return report;
  }

  // Whether the last step's output for a row has the bits of the scalar kernels on the file's own bytes.
  bool is_right(int row) {
    const ExpertLayout& layout = model_.experts()[mailbox_->layer].layout;
    const HostMemory expert(layout.bytes);
    disk_.file.read({{{mailbox_->layer * spec_.experts + mailbox_->uses[row].expert, expert.data()}}});
    std::vector<float> expected(kWidth);
    const ExpertTask task{layout.at(expert.data()), 1, {{{row, expected.data()}}}};
    Pool alone({});
    ExpertRunner(alone, {kWidth, spec_.expert_width, 1}, cpu::Isa::scalar).run({&task, 1}, inputs_.data());
    return identical(std::span(outputs_).subspan((row * kPlaces + 1) * kWidth, kWidth), expected);
  }

  [[nodiscard]] std::vector<int> first_layers(bool on_disk) const {
    std::vector<int> experts;
    for (int expert = 0; expert < spec_.experts; ++expert) {
      if (ram_->only_on_disk(expert) == on_disk) experts.push_back(expert);
    }
    return experts;
  }

  const TemporaryFolder folder_;
  const ModelSpec spec_{
      .architecture = "qwen3moe", .format_of = only_experts(Format::IQ2_XS, Format::Q2_0), .experts = 32};
  const gguf::Files files_{make_model(spec_).write(folder_ / "tiny.gguf")};
  const model::Model model_{files_};
  const ExpertSizes sizes_ = expert_sizes(model_);
  UnreliableDisk disk_{model_};
  ExpertCache vram_{sizes_};
  HostMemory memory_;
  std::optional<RamCache> ram_;
  std::unique_ptr<Mailbox> idle_mailbox_ = std::make_unique<Mailbox>();  // another card's
  std::unique_ptr<Mailbox> mailbox_ = std::make_unique<Mailbox>();
  std::vector<float> inputs_ = std::vector<float>(kMaxWindow * kWidth);
  std::vector<float> outputs_ = std::vector<float>(inputs_.size() * kPlaces);
  Random random_{1};
  std::optional<CpuExpertServer> server_;
};

class ServerWithRam : public Server, public testing::WithParamInterface<double> {};
INSTANTIATE_TEST_SUITE_P(, ServerWithRam, testing::Values(2.0, 0.5, 0.0));

TEST_P(ServerWithRam, AnswersWithTheExpertsOwnBitsFromRamOrASlowDisk) {
  start(GetParam());
  size_t reads = 0;
  for (int request = 0; request < 30; ++request) {
    disk_.delay = std::chrono::milliseconds(random_.below(4));
    std::vector<int> experts(1 + random_.below(kMaxWindow));
    std::iota(experts.begin(), experts.end(), random_.below(spec_.experts - kMaxWindow + 1));
    const ServerReport report = step(random_.below(spec_.layers), experts);
    reads += report.read.size();
    EXPECT_TRUE(report.failures.rows.none());
    for (int row = 0; row < std::ssize(experts); ++row) ASSERT_TRUE(is_right(row)) << request;
  }
  EXPECT_EQ(reads == 0, ram_->holds_all());
}

TEST_F(Server, AFailedReadSpoilsOnlyItsRowsAndIsNotKept) {
  start(0.5);
  const std::vector<int> on_disk = first_layers(true);
  disk_.damaged = on_disk[1];
  const ServerReport report = step(0, {on_disk[0], on_disk[1], first_layers(false)[0], on_disk[2]});
  EXPECT_EQ(report.failures.rows, 0b10);
  EXPECT_EQ(report.failures.message, "Input/output error");
  EXPECT_TRUE(is_right(0) && is_right(2) && is_right(3));
  EXPECT_TRUE(ram_->only_on_disk(on_disk[1]));

  disk_.damaged = -1;
  EXPECT_TRUE(step(0, {on_disk[1]}).failures.rows.none());
  EXPECT_TRUE(is_right(0));
}

TEST_F(Server, AShortReadIsAFailure) {
  start(0.5);
  std::filesystem::resize_file(folder_ / "tiny.gguf", 4096);
  const ServerReport report = step(0, {first_layers(true)[0]});
  EXPECT_EQ(report.failures.rows, 1);
  EXPECT_THAT(report.failures.message, testing::HasSubstr("tiny.gguf"));
  EXPECT_THAT(report.read, testing::IsEmpty());
}

TEST_F(Server, BackgroundReadsBringTheSameBytesBesideOthers) {
  const ExpertFile& file = disk_.file;
  const auto read_all = [&](auto read) {
    std::vector<std::vector<uint8_t>> experts;
    for (ExpertId expert = 0; expert < sizes_.experts(); ++expert)
      (file.*read)({{{expert, experts.emplace_back(sizes_.bytes_of(expert)).data()}}});
    return experts;
  };
  const auto expected = read_all(&ExpertFile::read);
  const uint64_t bytes = file.bytes_read();
  auto in_background = std::async(std::launch::async, read_all, &ExpertFile::read_in_background);
  EXPECT_TRUE(read_all(&ExpertFile::read) == expected);
  EXPECT_TRUE(in_background.get() == expected);
  EXPECT_EQ(file.bytes_read(), 3 * bytes);
}

}  // namespace
}  // namespace strata::test
