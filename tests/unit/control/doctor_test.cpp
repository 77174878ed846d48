#include "ctl/doctor/checks.h"
#include "tests/support/model_file.h"
#include "tests/unit/checks.h"

namespace strata::ctl {
namespace {

using test::says;
using testing::ElementsAre;
using testing::Pair;

class Diagnosis : public testing::Test {
 protected:
  Diagnosis() {
    put("proc/meminfo", "MemTotal: 64000000 kB\nMemAvailable: 50000000 kB\n");
    put("sys/kernel/mm/transparent_hugepage/enabled", "always [madvise] never\n");
    put("sys/devices/system/cpu/online", "0-3\n");
    put("sys/bus/pci/devices/0000:01:00.0/current_link_width", "16\n");
    put("sys/bus/pci/devices/0000:01:00.0/max_link_width", "16\n");
  }

  void put(const char* file, std::string_view text) { test::write_file(root / file, text); }

  std::map<std::string, std::string> warnings() {
    std::map<std::string, std::string> found;
    for (const Finding& finding : check_machine(gpu, machine, root.path())) {
      if (!finding.remedy.empty()) found[finding.subject] = finding.fact + "; " + finding.remedy;
    }
    return found;
  }

  test::TemporaryFolder root;
  GpuFacts gpu{.name = "Card", .pci_address = "0000:01:00.0", .link_bytes_per_second = 25e9};
  Machine machine{{{{0}}, {{1}}, {{2}}, {{3}}}};
};

TEST_F(Diagnosis, ASoundOrHiddenMachineGetsNoWarning) {
  EXPECT_THAT(warnings(), ElementsAre());
  std::filesystem::remove_all(root / "sys");
  std::filesystem::remove_all(root / "proc");
  EXPECT_THAT(warnings(), ElementsAre());
}

TEST_F(Diagnosis, TellsWhatAnotherCardWouldAdd) {
  gpu.free_bytes = uint64_t{15} << 29;
  EXPECT_THAT(check_other_card(gpu, 0, 1).fact,
              testing::HasSubstr("--device cuda:0,cuda:1 would hold about 6.0 GiB more"));
  EXPECT_FALSE(check_other_card({.obstacle = "too old"}, 0, 1).checked);
}

TEST_F(Diagnosis, EachFaultHasItsRemedy) {
  put("proc/meminfo", "MemTotal: 64000000 kB\nMemAvailable: 2000000 kB\n");
  put("sys/kernel/mm/transparent_hugepage/enabled", "always madvise [never]\n");
  put("sys/devices/system/cpu/online", "0-15\n");
  put("sys/bus/pci/devices/0000:01:00.0/current_link_width", "4\n");
  machine.quota = 1.5;
  EXPECT_THAT(warnings(), ElementsAre(Pair("CPU mask", says("0-3", "0-15", "taskset")),
                                      Pair("CPU quota", says("1.5", "CPUQuota=")),
                                      Pair("huge pages", says("echo madvise")),
                                      Pair("link", says("4 of 16 lanes", "slot")),
                                      Pair("memory", says("1.9 GiB", "close other"))));
}

TEST_F(Diagnosis, ASlowLinkAndAMissingDriverAreNamed) {
  gpu.link_bytes_per_second = 3e9;
  EXPECT_THAT(warnings(), ElementsAre(Pair("link", says("3.0 GB/s", "generation"))));
  gpu = {.obstacle = "there is no NVIDIA driver"};
  EXPECT_THAT(warnings(), ElementsAre(Pair("driver", says("no NVIDIA driver", "580"))));
}

TEST(DiskCheck, WarnsOnlyOfALongWait) {
  EXPECT_EQ(check_disk("9 on disk", true, 0.1).remedy, "");
  EXPECT_THAT(check_disk("9 on disk", true, 0.4).fact, says("9 on disk", "40%"));
  EXPECT_THAT(check_disk("9 on disk", true, 0.4).remedy, says("NVMe", "ram-budget"));
  EXPECT_EQ(check_disk("none on disk", false, 0.4).remedy, "keep the model on an NVMe drive");
}

TEST_F(Diagnosis, TheRemedyFollowsTheObstaclesCauseAndNotItsWords) {
  gpu = {.obstacle = "CUDA cannot start: an illegal memory access was encountered"};
  EXPECT_THAT(warnings(), ElementsAre(Pair("driver", says("580"))));
  gpu.cause = GpuError::Cause::out_of_memory;
  EXPECT_THAT(warnings(), ElementsAre(Pair("driver", says("free some VRAM"))));
}

TEST(CallbackMask, MustExcludeTheDecodeCore) {
  EXPECT_THAT(check_callback_mask({3}, 3).remedy, says("adapt-callback-warmup"));
  EXPECT_EQ(check_callback_mask({0, 1}, 3).remedy, "");
}

}  // namespace
}  // namespace strata::ctl
