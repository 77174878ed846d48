#include "ctl/pull/survey.h"

#include <algorithm>

#include "ctl/pull/headers.h"
#include "ctl/terminal.h"
#include "engine/base/units.h"

namespace strata::ctl {
namespace {

constexpr std::string_view kFitColumns = "{:>10}{:>11}{:>11}{:>11}  {}";

std::string size_or_dash(uint64_t bytes) { return bytes > 0 ? format_bytes(bytes) : "-"; }

}  // namespace

Survey::Survey(const Repository& repository, const std::vector<gguf::Variant>& models,
               const std::vector<gguf::Variant>& all, const Budgets& budgets)
    : budgets_(budgets) {
  std::vector<gguf::Variant> by_size = models;
  std::ranges::stable_sort(by_size, {},
                           [&](const gguf::Variant& each) { return listed_bytes(repository, each); });
  const LiveBar bar;
  for (const gguf::Variant& model : by_size) {
    const std::string selector = gguf::selector_for(model, all);
    bar.draw(static_cast<double>(names_.size()) / static_cast<double>(models.size()),
             "reading the header of " + selector);
    names_.push_back(fmt::format("{}:{}", repository.name(), selector));
    bytes_.push_back(listed_bytes(repository, model));
    facts_.push_back(inspect_at_hub(repository, model));
  }
  if (facts_.size() > 1) recommended_ = recommend(facts_, budgets_);
}

void Survey::require_support() const {
  if (std::ranges::any_of(facts_, [](const ModelFacts& model) { return model.problem.empty(); })) return;
  throw Error("{} cannot run{}: {} (--no-check downloads it all the same)", names_.at(0),
              names_.size() > 1 ? ", nor can the others" : "", facts_[0].problem);
}

std::string Survey::row(size_t index) const {
  const ModelFacts& model = facts_[index];
  const Fit fit = estimate_fit(model, budgets_);
  std::string remark;
  if (!model.problem.empty()) {
    remark = "  cannot run: " + model.problem;
  } else if (fit.too_large) {
    remark = "  too large for this machine";
  } else if (index == recommended_) {
    remark = "  recommended";
  }
  return fmt::format(kFitColumns, format_bytes(bytes_[index]), size_or_dash(fit.vram_bytes),
                     size_or_dash(fit.ram_bytes), size_or_dash(fit.disk_bytes), names_[index] + remark);
}

std::vector<std::string> Survey::lines() const {
  std::vector<std::string> lines{
      fmt::format(kFitColumns, "DOWNLOAD", "IN VRAM", "IN RAM", "ON DISK", "MODEL")};
  for (size_t index = 0; index < names_.size(); ++index) lines.push_back(row(index));
  lines.push_back(
      fmt::format("These are estimates for {} and {} of RAM.",
                  budgets_.vram_bytes > 0 ? format_bytes(budgets_.vram_bytes) + " of VRAM" : "no GPU",
                  format_bytes(budgets_.ram_bytes)));
  const auto spills = [&](const ModelFacts& model) { return estimate_fit(model, budgets_).disk_bytes > 0; };
  if (std::ranges::any_of(facts_, spills))
    lines.emplace_back("Experts that stay on the disk slow a model down.");
  if (std::ranges::any_of(facts_, &ModelFacts::ngram_bytes))
    lines.emplace_back("The n-gram table is not counted. It always stays on the disk, which should be NVMe.");
  return lines;
}

std::string Survey::json() const {
  json::Writer out;
  out.begin_object().field("vram_budget_bytes", budgets_.vram_bytes);
  out.field("ram_budget_bytes", budgets_.ram_bytes).key("models").begin_array();
  for (size_t index = 0; index < names_.size(); ++index) {
    const ModelFacts& model = facts_[index];
    const Fit fit = estimate_fit(model, budgets_);
    out.begin_object().field("name", names_[index]).field("bytes", bytes_[index]);
    out.field("problem", model.problem.empty() ? std::nullopt : std::optional(model.problem));
    out.field("too_large", fit.too_large)
        .field("vram_bytes", fit.vram_bytes)
        .field("ram_bytes", fit.ram_bytes);
    out.field("disk_bytes", fit.disk_bytes).field("ngram_bytes", model.ngram_bytes);
    out.field("recommended", index == recommended_).end();
  }
  return out.end().end().take();
}

uint64_t listed_bytes(const Repository& repository, const gguf::Variant& variant) {
  uint64_t bytes = 0;
  for (const std::string& path : variant.paths)
    bytes += repository.has(path) ? repository.file(path).bytes : 0;
  return bytes;
}

}  // namespace strata::ctl
