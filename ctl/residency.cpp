#include "ctl/residency.h"

#include <algorithm>
#include <array>
#include <bit>
#include <span>
#include <thread>

#include "ctl/reports.h"
#include "ctl/terminal.h"
#include "engine/base/units.h"

namespace strata::ctl {
namespace {

constexpr std::chrono::seconds kWatchPeriod{1};
constexpr TerminalSize kPipedSize{.columns = 104, .rows = 1 << 20};

// From cold to hot. The shapes alone tell everything, so colour is only a help.
constexpr std::array kResidentCells = {"░", "▒", "▓", "█"};
constexpr std::array kRamCells = {".", "-", "+", "#"};
constexpr std::array kRamStyles = {Style::dim, Style::dim, Style::yellow, Style::red};
constexpr const char* kDiskCell = "_";
constexpr std::array kHeatSteps = {0.25, 1.0, 3.0};  // in uses of the average expert

enum class Tier { disk, ram, vram };

struct Expert {
  Tier tier = Tier::ram;
  double uses = 0;
  int number = 0;
};

// One layer, or several that share a line.
struct Band {
  std::vector<Expert> experts;
  ExpertCounts counts;
  int64_t swaps = 0;
  int64_t resident = 0;
  int64_t resident_bytes = 0;
  int64_t on_disk = 0;

  explicit Band(std::span<const json::Value> layers) {
    for (const json::Value& layer : layers) {
      const std::vector<json::Value> flags = layer["resident"].items();
      const std::vector<json::Value> disk_flags = layer["on_disk"].items();
      const std::vector<json::Value> uses = layer["recent_uses"].items();
      const int64_t expert_bytes = layer["expert_bytes"].integer(0);
      for (size_t i = 0; i < flags.size(); ++i) {
        const Tier tier = flags[i].flag() ? Tier::vram : disk_flags.at(i).flag() ? Tier::disk : Tier::ram;
        experts.push_back({tier, uses.at(i).number(), static_cast<int>(i)});
        if (tier == Tier::disk) ++on_disk;
        if (tier != Tier::vram) continue;
        ++resident;
        resident_bytes += expert_bytes;
      }
      const ExpertCounts more = ExpertCounts::in(layer);
      counts = {counts.hits + more.hits, counts.pcie_misses + more.pcie_misses,
                counts.cpu_misses + more.cpu_misses};
      swaps += layer["swaps"].integer();
    }
  }

  void rank() {
    std::ranges::stable_sort(experts, std::greater(),
                             [](const Expert& e) { return std::pair(e.tier, e.uses); });
  }
};

double mean_uses(std::span<const Expert> experts) {
  double sum = 0;
  for (const Expert& expert : experts) sum += expert.uses;
  return experts.empty() ? 0 : sum / static_cast<double>(experts.size());
}

// A cell has the tier of its middle expert, and as hot as the mean of those that are the same.
void print_cells(std::span<const Expert> experts, size_t cells, double average_uses) {
  std::string run;
  Style run_style = Style::plain;
  for (size_t cell = 0; cell < cells; ++cell) {
    std::vector<Expert> shown(experts.data() + cell * experts.size() / cells,
                              experts.data() + (cell + 1) * experts.size() / cells);
    const Tier tier = shown[shown.size() / 2].tier;
    std::erase_if(shown, [&](const Expert& expert) { return expert.tier != tier; });
    const double uses = mean_uses(shown);
    const auto heat =
        std::ranges::count_if(kHeatSteps, [&](double step) { return uses > step * average_uses; });
    const Style style = tier == Tier::vram ? Style::green : tier == Tier::ram ? kRamStyles[heat] : Style::dim;
    if (style != run_style) print(stdout, std::exchange(run, {}), std::exchange(run_style, style));
    run += tier == Tier::vram ? kResidentCells[heat] : tier == Tier::ram ? kRamCells[heat] : kDiskCell;
  }
  print(stdout, run, run_style);
}

void print_legend(std::string_view remark) {
  print(stdout, "cold to hot: in VRAM ");
  for (const char* cell : kResidentCells) print(stdout, cell, Style::green);
  print(stdout, ", in RAM ");
  for (size_t heat = 0; heat < kRamCells.size(); ++heat) print(stdout, kRamCells[heat], kRamStyles[heat]);
  print_line(fmt::format("; on disk {}{}", kDiskCell, remark));
}

// In at most five characters.
std::string brief(int64_t count) {
  const char* unit = " kMGTP";
  for (; count >= 10'000; count /= 1000) ++unit;
  return *unit == ' ' ? std::to_string(count) : std::to_string(count) + *unit;
}

std::string share(int64_t part, int64_t whole) {
  return whole == 0 ? "-"
                    : fmt::format("{:.0f}%", 100.0 * static_cast<double>(part) / static_cast<double>(whole));
}

void print_counts(const ExpertCounts& counts) {
  print_row("uses", fmt::format("{} hits ({}), {} PCIe misses, {} CPU misses", counts.hits,
                                share(counts.hits, counts.total()), counts.pcie_misses, counts.cpu_misses));
}

void print_map(std::span<const json::Value> layers, double average_uses, TerminalSize room) {
  constexpr std::string_view kFigures = "{:>5}{:>5}{:>6}{:>6}{:>6}\n";
  constexpr int kOtherColumns = 8 + 28 + 1;
  const size_t lines = std::max(1, room.rows - 2);
  const size_t layers_in_line = (layers.size() + lines - 1) / lines;
  const size_t experts = layers.front()["resident"].items().size();
  const size_t cells = std::min<size_t>(experts, std::max(8, room.columns - kOtherColumns));
  const size_t width = std::max<size_t>(cells, 8);
  const bool ranked = cells < experts || layers_in_line > 1;

  print(stdout,
        fmt::format("{:>6}  {:{}}", "LAYER", "EXPERTS", width) +
            fmt::format(kFigures, "VRAM", "HITS", "PCIE", "CPU", "SWAPS"),
        Style::bold);
  for (size_t first = 0; first < layers.size(); first += layers_in_line) {
    const size_t count = std::min(layers_in_line, layers.size() - first);
    Band band(layers.subspan(first, count));
    if (ranked) band.rank();
    print(stdout, fmt::format("{:>6}  ", count == 1 ? std::to_string(first)
                                                    : fmt::format("{}-{}", first, first + count - 1)));
    print_cells(band.experts, std::min(cells, band.experts.size()), average_uses);
    print(stdout,
          std::string(width - cells, ' ') +
              fmt::format(kFigures, share(band.resident, std::ssize(band.experts)),
                          share(band.counts.hits, band.counts.total()), brief(band.counts.pcie_misses),
                          brief(band.counts.cpu_misses), brief(band.swaps)));
  }
  print_legend(ranked ? "; lines sorted by use" : "");
}

void print_layer(const json::Value& layer, int number, double average_uses, TerminalSize room) {
  constexpr size_t kGroup = 8;
  constexpr size_t kListed = 4;
  Band band({&layer, 1});
  print_row("layer", fmt::format("{}: {} of {} experts in VRAM, {} each, {} in all", number, band.resident,
                                 band.experts.size(), format_bytes(layer["expert_bytes"].integer(0)),
                                 format_bytes(band.resident_bytes)));
  print_counts(band.counts);
  print_row("swaps", fmt::format("{} experts, {}", band.swaps,
                                 format_bytes(band.swaps * layer["expert_bytes"].integer(0))));
  print_line("");

  const size_t in_line =
      kGroup * std::bit_floor(std::clamp<size_t>(std::max(0, room.columns - 8) / (kGroup + 1), 1, 8));
  const std::span<const Expert> experts = band.experts;
  for (size_t first = 0; first < experts.size(); first += kGroup) {
    const size_t count = std::min(kGroup, experts.size() - first);
    print(stdout, first % in_line == 0 ? fmt::format("{:>6}  ", first) : " ");
    print_cells(experts.subspan(first, count), count, average_uses);
    if ((first + count) % in_line == 0 || first + count == experts.size()) print_line("");
  }
  print_legend("");

  band.rank();
  for (const bool resident : {true, false}) {
    std::string list;
    size_t listed = 0;
    for (const Expert& expert : band.experts) {
      if ((expert.tier == Tier::vram) == resident && expert.uses > 0 && listed++ < kListed)
        list += fmt::format(" {} ({:.1f})", expert.number, expert.uses);
    }
    if (!list.empty()) print_line(fmt::format("hottest {}:{}", resident ? "in VRAM" : "absent", list));
  }
}

// `earlier` is the counts of the frame before, if there was one.
void print_frame(const json::Value& report, const ResidencyOptions& options,
                 const std::optional<ExpertCounts>& earlier) {
  const std::vector<json::Value> layers = report["layers"].items();
  const ExpertCounts counts = ExpertCounts::in(report);
  const Band all(layers);
  TerminalSize room = is_terminal(stdout) ? terminal_size(stdout) : kPipedSize;
  if (options.watch) clear_screen();
  if (options.layer) return print_layer(layers[*options.layer], *options.layer, mean_uses(all.experts), room);

  if (layers.empty()) {
    print_row("experts", fmt::format("{}, and no expert cache on the device {}", report["experts"].integer(),
                                     report["device"].text()));
    return print_counts(counts);
  }
  print_row("experts", fmt::format("{} of {} in VRAM ({}); {} swaps ({})", all.resident, all.experts.size(),
                                   format_bytes(all.resident_bytes), report["swaps"].integer(),
                                   format_bytes(report["swap_bytes"].integer(0))));
  if (const std::vector<json::Value> cards = report["cards"].items(); cards.size() > 1) {
    std::ranges::for_each(cards, print_card);
    room.rows -= static_cast<int>(cards.size());
  }
  if (all.on_disk > 0) {
    print_row("disk",
              fmt::format("{} experts; steps waited for {}", all.on_disk, report["disk_reads"].integer()));
    --room.rows;
  }
  print_counts(counts);
  if (options.watch) {
    const ExpertCounts from = earlier.value_or(counts);
    const ExpertCounts lately{counts.hits - from.hits, counts.pcie_misses - from.pcie_misses,
                              counts.cpu_misses - from.cpu_misses};
    print_row("hits now", lately.shares());
  }
  room.rows -= options.watch ? 4 : 3;  // Those lines, and the cursor's.
  print_map(layers, mean_uses(all.experts), room);
}

}  // namespace

void show_residency(const Client& daemon, const ResidencyOptions& options, bool as_json) {
  daemon.wait_until_ready();
  if (options.watch) leave_on_interrupt();
  for (std::optional<ExpertCounts> earlier;; std::this_thread::sleep_for(kWatchPeriod)) {
    const json::Document answer = daemon.ask("/control/residency");
    const json::Value report = answer.root();
    const std::vector<json::Value> layers = report["layers"].items();
    if (options.layer && layers.empty())
      throw Error("there is no expert cache on the device {}", report["device"].text());
    if (options.layer && (*options.layer < 0 || *options.layer >= std::ssize(layers)))
      throw Error("there is no layer {}; the model has layers 0 to {}", *options.layer, layers.size() - 1);

    if (as_json) {
      print_line((options.layer ? layers[*options.layer] : report).dump());
    } else {
      print_frame(report, options, earlier);
    }
    if (!options.watch) return;
    earlier = ExpertCounts::in(report);
  }
}

}  // namespace strata::ctl
