#include <hwloc.h>
#include <unistd.h>

#include <algorithm>
#include <thread>

#include "engine/base/platform/cgroup.h"
#include "engine/base/platform/cpu_plan.h"
#include "engine/base/platform/memory.h"
#include "engine/base/platform/threads.h"
#include "engine/base/platform/topology.h"
#include "engine/base/units.h"
#include "tests/support/model_file.h"
#include "tests/unit/checks.h"

namespace strata {
namespace {

using test::error_of;
using test::says;
using test::write_file;
using testing::ElementsAre;

using Bitmap = std::unique_ptr<hwloc_bitmap_s, decltype(&hwloc_bitmap_free)>;

Bitmap bitmap(const char* list) {
  Bitmap set(hwloc_bitmap_alloc(), hwloc_bitmap_free);
  hwloc_bitmap_list_sscanf(set.get(), list);
  return set;
}

Topology synthetic(const char* description, const char* allowed = "0-") {
  Topology topology = new_topology();
  EXPECT_EQ(hwloc_topology_set_synthetic(topology.get(), description), 0);
  EXPECT_EQ(hwloc_topology_load(topology.get()), 0);
  EXPECT_EQ(hwloc_topology_restrict(topology.get(), bitmap(allowed).get(), 0), 0);
  return topology;
}

void add_kind(const Topology& topology, const char* cpus, int rank, std::string name, std::string value) {
  hwloc_info_s info{name.data(), value.data()};
  EXPECT_EQ(hwloc_cpukinds_register(topology.get(), bitmap(cpus).get(), rank, 1, &info, 0), 0);
}

// "decode | workers | housekeeping"
std::string plan_of(const Topology& topology, std::optional<double> quota = {}, std::optional<int> gpu = {}) {
  const CpuPlan plan = plan_cpus({cores_of(topology, gpu), quota});
  return fmt::format("{} | {} | {}", plan.decode, format_cpus(plan.workers), format_cpus(plan.housekeeping));
}

TEST(CpuSets, PrintAsRanges) {
  EXPECT_EQ(format_cpus({8, 0, 1, 2, 3}), "0-3,8");
  EXPECT_EQ(format_cpus({}), "none");
}

TEST(CpuPlan, SmallMachinesComputeOnEveryCore) {
  EXPECT_EQ(plan_of(synthetic("core:1 pu:1")), "0 | none | 0");
  EXPECT_EQ(plan_of(synthetic("core:1 pu:2")), "0 | none | 1");
  EXPECT_EQ(plan_of(synthetic("pu:2")), "1 | 0 | 0");
}

TEST(CpuPlan, HousekeepingTakesSpareSiblingsOrElseOneCore) {
  EXPECT_EQ(plan_of(synthetic("core:4 pu:2")), "2 | 0,4,6 | 1,5,7");
  EXPECT_EQ(plan_of(synthetic("core:4 pu:2(indexes=0,4,1,5,2,6,3,7)")), "1 | 0,2-3 | 4,6-7");
  EXPECT_EQ(plan_of(synthetic("core:4 pu:1")), "1 | 2-3 | 0");
}

TEST(CpuPlan, StaysInsideTheAllowedCpus) {
  EXPECT_EQ(plan_of(synthetic("core:16 pu:1", "5,9,11")), "5 | 9,11 | 9,11");
}

TEST(CpuPlan, KeepsBusyThreadsWithinTheQuota) {
  EXPECT_EQ(plan_of(synthetic("core:16 pu:1"), 2.5), "1 | 2 | 0,3-15");
  EXPECT_EQ(plan_of(synthetic("core:16 pu:1"), 0.5), "1 | none | 0,2-15");
}

TEST(CpuPlan, FillsFastCoresFirstAndDecodesOnOne) {
  const Topology topology = synthetic("core:14 pu:1");
  add_kind(topology, "0-7", 0, "CoreType", "IntelAtom");
  add_kind(topology, "8-11", 1, "CoreType", "IntelCore");
  add_kind(topology, "12-13", 2, "CoreType", "IntelCore");  // Favoured cores are a kind of their own.
  const std::vector<Core> cores = cores_of(topology, {});
  EXPECT_EQ(std::ranges::count(cores, false, &Core::efficient), 6);
  EXPECT_THAT(plan_cpus({cores}).workers, ElementsAre(9, 10, 11, 12, 13, 1, 2, 3, 4, 5, 6, 7));
  EXPECT_EQ(plan_of(topology), "8 | 1-7,9-13 | 0");
}

TEST(CpuPlan, TellsKindsByFrequencyWhereTheyHaveNoType) {
  const Topology topology = synthetic("core:6 pu:1");
  add_kind(topology, "0-1", 0, "FrequencyMaxMHz", "3300");
  add_kind(topology, "2-4", 1, "FrequencyMaxMHz", "5000");
  add_kind(topology, "5", 2, "FrequencyMaxMHz", "5200");
  EXPECT_EQ(std::ranges::count(cores_of(topology, {}), true, &Core::efficient), 2);
}

TEST(CpuPlan, SpreadsEvenlyOverNumaNodes) {
  const Topology topology = synthetic("package:2 [numa] core:6 pu:1");
  EXPECT_EQ(plan_of(topology), "1 | 2-11 | 0");
  EXPECT_EQ(plan_of(topology, 4), "1 | 2,6-7 | 0,3-5,8-11");
}

TEST(CpuPlan, DecodesNextToTheChosenGpu) {
  // Two packages. The first NVIDIA card in bus order hangs off the second, behind other devices.
  const auto sets = [](int cpus, int nodes) {
    return fmt::format(
        R"(cpuset="0x{0:x}" complete_cpuset="0x{0:x}" nodeset="0x{1:x}" complete_nodeset="0x{1:x}")", cpus,
        nodes);
  };
  const auto device = [](const char* bus, const char* kind, const char* vendor) {
    return fmt::format(
        R"(<object type="PCIDev" pci_busid="0000:{}:00.0" pci_type="{} [{}:0001] [0000:0000] a1"/>)", bus,
        kind, vendor);
  };
  const auto package = [&](int index, const std::string& devices) {
    return fmt::format(
        R"(<object type="Package" os_index="{0}" {1}><object type="NUMANode" os_index="{0}" {1}/>)"
        R"(<object type="PU" os_index="{2}" {3}/><object type="PU" os_index="{4}" {5}/>{6}</object>)",
        index, sets(3 << 2 * index, 1 << index), 2 * index, sets(1 << 2 * index, 1 << index), 2 * index + 1,
        sets(2 << 2 * index, 1 << index), devices);
  };
  const std::string xml = fmt::format(
      "<?xml version=\"1.0\"?>\n<topology version=\"2.0\"><object type=\"Machine\" os_index=\"0\" "
      "{}>{}{}</object></topology>\n",
      sets(15, 3),
      package(0, device("01", "0300", "1a03") + device("02", "0200", "10de") + device("c1", "0300", "10de")),
      package(1, device("81", "0302", "10de")));

  const Topology topology = new_topology();
  ASSERT_EQ(hwloc_topology_set_xmlbuffer(topology.get(), xml.c_str(), static_cast<int>(xml.size() + 1)), 0);
  ASSERT_EQ(hwloc_topology_load(topology.get()), 0);
  EXPECT_THAT(plan_of(topology, {}, 0), testing::StartsWith("2 |"));
  EXPECT_THAT(plan_of(topology, {}, 1), testing::StartsWith("1 |"));
  EXPECT_EQ(plan_of(topology, {}, 2), plan_of(topology));
}

TEST(Threads, TheRealMachineIsPlannedWithinTheProcesssMask) {
  EXPECT_EQ(plan_cpus(probe_machine(0)).allowed, list_threads().front().cpus);
}

TEST(Threads, APlacedThreadIsListedWithItsRoleAndRealMask) {
  const CpuSet allowed = plan_cpus(probe_machine()).allowed;
  ThreadInfo worker;
  ThreadInfo callback;
  const auto myself = [] {
    const std::vector<ThreadInfo> threads = list_threads();
    return *std::ranges::find(threads, ::gettid(), &ThreadInfo::id);
  };
  std::thread([&] {
    place_this_thread(ThreadRole::worker, {allowed.back()}, 12);
    worker = myself();
    std::thread([&] {
      name_this_thread(ThreadRole::cuda_callback);
      callback = myself();
    }).join();
  }).join();

  EXPECT_EQ(worker.name, "worker-12");
  EXPECT_EQ(worker.role, ThreadRole::worker);
  EXPECT_THAT(worker.cpus, ElementsAre(allowed.back()));
  EXPECT_EQ(callback.role, ThreadRole::cuda_callback);
  EXPECT_EQ(callback.cpus, worker.cpus);  // Inherited, which is why start-up has an order.

  const std::string name = myself().name;
  place_this_thread(ThreadRole::housekeeping, allowed);
  EXPECT_EQ(myself().name, name);
  EXPECT_EQ(myself().role, ThreadRole::main);
}

class Limits : public testing::Test {
 protected:
  Limits() {
    write_file(root_ / "proc/meminfo", fmt::format("MemFree: 1 kB\nMemAvailable:   {} kB\n", 64 * kMiB));
    write_file(root_ / "proc/self/cgroup", "0::/slice/unit\n");
  }

  void set(const std::string& file, const std::string& text) {
    write_file(root_ / "sys/fs/cgroup" / file, text + "\n");
  }

  void use_15_of_16_gib(uint64_t cache_gib) {
    set("slice/unit/memory.max", "max");
    set("slice/memory.max", std::to_string(16 * kGiB));
    set("slice/memory.current", std::to_string(15 * kGiB));
    set("slice/memory.stat", fmt::format("inactive_file {0}\nactive_file {0}", cache_gib * kGiB / 2));
  }

  test::TemporaryFolder root_;
};

TEST_F(Limits, WithoutACgroupLimitMemAvailableCounts) {
  EXPECT_EQ(available_ram_bytes(root_.path()), 64 * kGiB);
  EXPECT_THAT(error_of([&] { require_ram(65 * kGiB, root_.path()); }),
              says("65.0 GiB", "64.0 GiB", "smaller"));
}

TEST_F(Limits, FileCacheCountsAsFree) {
  use_15_of_16_gib(/*cache_gib=*/14);
  EXPECT_EQ(available_ram_bytes(root_.path()), 15 * kGiB);
  EXPECT_NO_THROW(require_ram(8 * kGiB, root_.path()));
}

TEST_F(Limits, AnonymousMemoryDoesNot) {
  use_15_of_16_gib(/*cache_gib=*/1);
  EXPECT_THAT(error_of([&] { require_ram(8 * kGiB, root_.path()); }),
              says("8.0 GiB", "2.0 GiB", "limit of 16.0 GiB"));
}

TEST_F(Limits, TheSmallestQuotaOfAnyAncestorCounts) {
  set("slice/unit/cpu.max", "max 100000");
  EXPECT_EQ(cgroup_cpu_quota(root_.path()), std::nullopt);
  set("slice/cpu.max", "250000 100000");
  set("cpu.max", "400000 100000");
  EXPECT_EQ(cgroup_cpu_quota(root_.path()), 2.5);
}

TEST_F(Limits, AContainerOnVersionOneSeesItsOwnAtTheTop) {
  write_file(root_ / "proc/self/cgroup", "5:cpuset:/\n4:cpu,cpuacct:/docker/1\n3:memory:/docker/1\n");
  set("cpu/cpu.cfs_quota_us", "150000");
  set("cpu/cpu.cfs_period_us", "100000");
  set("memory/memory.limit_in_bytes", "1000");
  set("memory/memory.usage_in_bytes", "700");
  set("memory/memory.stat", "total_inactive_file 200");
  EXPECT_EQ(cgroup_cpu_quota(root_.path()), 1.5);
  EXPECT_EQ(available_ram_bytes(root_.path()), 500);
}

TEST(HostMemory, IsAlignedZeroedAndMovable) {
  HostMemory first(3 * kMiB + 1);
  EXPECT_EQ(reinterpret_cast<uintptr_t>(first.data()) % (2 * kMiB), 0);
  EXPECT_EQ(std::count(first.data(), first.data() + first.size(), 0), 3 * kMiB + 1);
  first.data()[3 * kMiB] = 7;

  HostMemory second;
  EXPECT_EQ(second.size(), 0);
  second = std::move(first);
  EXPECT_EQ(second.data()[3 * kMiB], 7);
  EXPECT_THAT(error_of([] { return HostMemory(~size_t{0}); }), says("cannot reserve"));
}

}  // namespace
}  // namespace strata
