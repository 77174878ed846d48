#include "ctl/doctor/doctor.h"

#include "ctl/reports.h"
#include "ctl/stratad.h"
#include "ctl/terminal.h"
#include "engine/base/platform/gpu_probe.h"
#include "engine/base/platform/threads.h"

namespace strata::ctl {
namespace {

// A GpuError if the probe says that the GPU cannot be used.
json::Document probe(std::string_view name, int gpu) {
  json::Document answer(stratad_output({"--probe", std::string(name), std::to_string(gpu)}),
                        "the probe's answer");
  if (const json::Value obstacle = answer.root()["obstacle"]) {
    const int64_t cause = answer.root()["cause"].integer(0, static_cast<int>(GpuError::Cause::probe_failed));
    throw GpuError(static_cast<GpuError::Cause>(cause), "{}", obstacle.text());
  }
  return answer;
}

void check_daemon(const Client& daemon, std::vector<Finding>& findings) {
  try {
    const json::Document status = daemon.status();
    const json::Document threads = daemon.ask("/control/threads");
    const json::Value plan = threads.root()["plan"];
    findings.push_back({"daemon", fmt::format("{}, within CPUs {}", status.root()["state"].text(),
                                              format_cpus(cpus_in(plan["allowed"])))});
    if (const json::Value notes = status.root()["backend"]["notes"]) {
      for (const json::Value& note : notes.items()) findings.push_back({"daemon", std::string(note.text())});
    }
    if (const json::Value backend = status.root()["backend"]; backend && has_gpu(backend))
      findings.push_back(
          check_disk(expert_tiers(backend), backend["disk_experts"].integer() > 0, disk_wait_share(backend)));
    for (const json::Value& thread : threads.root()["threads"].items()) {
      if (thread["role"].text() == role_name(ThreadRole::cuda_callback))
        findings.push_back(
            check_callback_mask(cpus_in(thread["cpus"]), static_cast<int>(plan["decode"].integer())));
    }
  } catch (const Error& error) {
    findings.push_back(Finding::unchecked("daemon", error.what()));
  }
}

void print_findings(const std::vector<Finding>& findings, bool as_json) {
  json::Writer out;
  out.begin_object().key("checks").begin_array();
  for (const Finding& finding : findings) {
    const bool ok = finding.remedy.empty();
    if (as_json) {
      out.begin_object().field("subject", finding.subject).field("ok", ok).field("checked", finding.checked);
      out.field("fact", finding.fact).field("remedy", finding.remedy).end();
      continue;
    }
    if (finding.checked) {
      print(stdout, ok ? "ok    " : "warn  ", ok ? Style::green : Style::yellow);
    } else {
      print(stdout, "skip  ", Style::dim);
    }
    print_line(fmt::format("{:12}{}", finding.subject, finding.fact));
    if (!ok) print_line(fmt::format("{:18}remedy: {}", "", finding.remedy));
  }
  if (as_json) print_line(out.end().end().str());
}

void show_callbacks(int gpu, bool as_json) {
  const auto measure = [&](std::string_view name) {
    try {
      return probe(name, gpu);
    } catch (const Error& error) {
      throw Error("cannot time host callbacks: {}", error.what());
    }
  };
  const json::Document before = measure(kWarmedBeforeProbe);
  const json::Document after = measure(kWarmedAfterProbe);
  if (as_json) {
    return print_line(fmt::format(R"({{"warmed_before_pinning":{},"warmed_after_pinning":{}}})",
                                  before.root().dump(), after.root().dump()));
  }
  constexpr std::string_view kColumns = "{:16}{:>12}{:>12}{:>12}  {}\n";
  print(stdout, fmt::format(kColumns, "WARMED", "MEDIAN", "99%", "SLOWEST", "CALLBACK THREAD'S CPUS"),
        Style::bold);
  for (const auto& [name, run] :
       {std::pair("before pinning", before.root()), std::pair("after pinning", after.root())}) {
    const auto time = [](const json::Value& microseconds) {
      return fmt::format("{:.1f} us", microseconds.number());
    };
    print(stdout, fmt::format(kColumns, name, time(run["median_us"]), time(run["p99_us"]),
                              time(run["max_us"]), format_cpus(cpus_in(run["callback_cpus"]))));
  }
  print_line(fmt::format(
      "\n{} handshakes each, in a fresh process that spins on CPU {}. stratad warms before pinning.",
      before.root()["handshakes"].integer(), before.root()["decode_cpu"].integer()));
}

}  // namespace

GpuFacts gpu_facts(int gpu) {
  try {
    const json::Document answer = probe(kLinkProbe, gpu);
    const json::Value facts = answer.root();
    return {.name = std::string(facts["name"].text()),
            .cuda_version = std::string(facts["cuda_version"].text()),
            .pci_address = std::string(facts["pci_address"].text()),
            .free_bytes = static_cast<uint64_t>(facts["free_bytes"].integer(0)),
            .link_bytes_per_second = facts["link_bytes_per_second"].number(),
            .cards = static_cast<int>(facts["cards"].integer(1, 256))};
  } catch (const GpuError& error) {
    return {.obstacle = error.what(), .cause = error.cause()};
  } catch (const Error& error) {
    return {.obstacle = error.what(), .cause = GpuError::Cause::probe_failed};
  }
}

void doctor(const Client& daemon, const DoctorOptions& options, bool as_json) {
  if (options.callbacks) return show_callbacks(options.gpu, as_json);
  const GpuFacts gpu = gpu_facts(options.gpu);
  std::vector<Finding> findings = check_machine(gpu, probe_machine(options.gpu));
  for (int other = 0; other < gpu.cards; ++other) {
    if (other != options.gpu) findings.push_back(check_other_card(gpu_facts(other), options.gpu, other));
  }
  check_daemon(daemon.without_waiting(), findings);
  print_findings(findings, as_json);
}

}  // namespace strata::ctl
