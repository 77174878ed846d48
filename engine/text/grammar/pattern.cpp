#include "engine/text/grammar/pattern.h"

#include <algorithm>
#include <map>
#include <utility>

#include "engine/text/grammar/regex.h"

namespace strata::grammar {
namespace {

using RegexKind = Regex::Kind;

// Thompson's construction, made deterministic by taking sets of its nodes as states.
class Determiniser {
 public:
  explicit Determiniser(Budget& budget) : budget_(budget) { add({RegexKind::chars, kFound, {}, &any_}); }

  Automaton build(const Regex& regex, bool anchored) {
    int entry = emit(regex, kFound);
    if (!anchored) {
      entry = add({RegexKind::choice, 0, {entry}});
      const int skip = add({RegexKind::chars, entry, {}, &any_});
      nodes_[entry].options.push_back(skip);
    }
    visits_.resize(nodes_.size());
    // The start has the empty key, as only there can ^ be passed.
    return explore({}, budget_, [&](const Key& key, const AddEdge& add_edge) {
      const Key here = key.empty() ? closure({entry}, true, false) : key;
      add_edges(here, add_edge);
      return closure(here, key.empty(), true) == Key{kFound};
    });
  }

 private:
  static constexpr int kFound = 0;  // Any text may follow a match.

  struct Node {
    RegexKind kind;
    int next = 0;
    std::vector<int> options;
    const CharSet* chars = nullptr;
  };

  int add(Node node) {
    nodes_.push_back(std::move(node));
    return static_cast<int>(nodes_.size()) - 1;
  }

  int emit(const Regex& regex, int next) {
    budget_.spend(4);
    switch (regex.kind) {
      case RegexKind::sequence:
        for (auto part = regex.parts.rbegin(); part != regex.parts.rend(); ++part) next = emit(*part, next);
        return next;
      case RegexKind::choice: {
        Node choice{RegexKind::choice};
        for (const Regex& part : regex.parts) choice.options.push_back(emit(part, next));
        return add(std::move(choice));
      }
      case RegexKind::repeat:
        return emit_repeat(regex, next);
      case RegexKind::lookahead:
      case RegexKind::negative_lookahead:
        throw Error("lookahead is supported only straight after a leading ^");
      default:
        return add({regex.kind, next, {}, &regex.chars});
    }
  }

  int emit_repeat(const Regex& regex, int next) {
    int entry = next;
    if (regex.most == kUnlimited) {
      entry = add({RegexKind::choice, 0, {next}});
      const int again = emit(regex.parts[0], entry);
      nodes_[entry].options.push_back(again);
    } else {
      for (uint32_t n = regex.least; n < regex.most; ++n)
        entry = add({RegexKind::choice, 0, {next, emit(regex.parts[0], entry)}});
    }
    for (uint32_t n = 0; n < regex.least; ++n) entry = emit(regex.parts[0], entry);
    return entry;
  }

  // The nodes that wait for a character or for the end.
  Key closure(std::vector<int> pending, bool at_start, bool at_end) {
    Key waiting;
    size_t steps = 0;
    for (++visit_; !pending.empty(); ++steps) {
      const int id = pending.back();
      pending.pop_back();
      if (std::exchange(visits_[id], visit_) == visit_) continue;
      const Node& node = nodes_[id];
      if (node.kind == RegexKind::choice) {
        pending.insert(pending.end(), node.options.begin(), node.options.end());
      } else if ((node.kind == RegexKind::start && at_start) || (node.kind == RegexKind::end && at_end)) {
        pending.push_back(node.next);
      } else if (node.kind != RegexKind::start) {
        waiting.push_back(id);
      }
    }
    budget_.spend(1 + steps / 8);
    std::ranges::sort(waiting);
    return visits_[kFound] == visit_ ? Key{kFound} : waiting;
  }

  void add_edges(const Key& key, const AddEdge& add_edge) {
    Key readers = key;
    std::erase_if(readers, [&](int id) { return nodes_[id].kind != RegexKind::chars; });
    std::vector<char32_t> cuts;
    for (const int id : readers) {
      budget_.spend(nodes_[id].chars->size() / 2);
      for (const CharRange range : *nodes_[id].chars) cuts.insert(cuts.end(), {range.first, range.last + 1});
    }
    std::ranges::sort(cuts);
    cuts.erase(std::unique(cuts.begin(), cuts.end()), cuts.end());
    budget_.spend(cuts.size() * readers.size() / 16);
    for (size_t i = 1; i < cuts.size(); ++i) {
      std::vector<int> moved;
      for (const int id : readers) {
        if (contains(*nodes_[id].chars, cuts[i - 1])) moved.push_back(nodes_[id].next);
      }
      const Key target = closure(moved, false, false);
      if (!target.empty()) add_edge({cuts[i - 1], cuts[i] - 1}, target);
    }
  }

  Budget& budget_;
  const CharSet any_ = {{0, kLastChar}};
  std::vector<Node> nodes_;
  std::vector<int> visits_;
  int visit_ = 0;
};

std::string date_pattern() {
  const std::string fourth = "(0[48]|[2468][048]|[13579][26])";
  return R"((\d{4}-((0[1-9]|1[0-2])-(0[1-9]|1\d|2[0-8])|(0[13-9]|1[0-2])-(29|30)|(0[13578]|1[02])-31)|(\d\d)" +
         fourth + "|" + fourth + "00)-02-29)";
}

// Eight groups, or fewer around a ::.
std::string ipv6_pattern() {
  const auto groups = [](int least, int most) {
    return fmt::format("([0-9a-fA-F]{{1,4}}(:[0-9a-fA-F]{{1,4}}){{{},{}}})", least - 1, most - 1);
  };
  std::string pattern = groups(8, 8);
  for (int before = 0; before <= 7; ++before) {
    pattern += fmt::format("|{}::{}", before > 0 ? groups(before, before) : "",
                           before < 7 ? groups(1, 7 - before) + "?" : "");
  }
  return "(" + pattern + ")";
}

std::string uuid_pattern(std::string_view version, std::string_view variant) {
  return fmt::format("{0}{{8}}-{0}{{4}}-{1}{0}{{3}}-{2}{0}{{3}}-{0}{{12}}", "[0-9a-fA-F]", version, variant);
}

Regex parse(std::string_view pattern, Budget& budget) {
  budget.spend(4 * pattern.size());
  return parse_regex(pattern);
}

Automaton automaton_of(Regex regex, Budget& budget) {
  // A lookahead at the start is one more condition on the whole text.
  std::vector<Regex> conditions;
  if (auto& parts = regex.parts[0].parts;
      regex.parts.size() == 1 && !parts.empty() && parts[0].kind == RegexKind::start) {
    for (size_t i = 1; i < parts.size() && parts[i].kind >= RegexKind::lookahead; ++i) {
      conditions.push_back(std::exchange(parts[i], {}));
    }
  }
  Automaton texts = Determiniser(budget).build(regex, false);
  for (const Regex& condition : conditions) {
    const Automaton seen = Determiniser(budget).build(condition.parts[0], true);
    texts =
        intersection(texts, condition.kind == RegexKind::lookahead ? seen : inverse(seen, budget), budget);
  }
  return texts;
}

}  // namespace

Automaton texts_matching(std::string_view pattern, Budget& budget) {
  return automaton_of(parse(pattern, budget), budget);
}

Pattern compile_pattern(std::string_view pattern, Budget& budget) {
  Regex regex = parse(pattern, budget);
  Counts length;
  if (auto& parts = regex.parts[0].parts;
      regex.parts.size() == 1 && parts.size() == 3 && parts[0].kind == RegexKind::start &&
      parts[1].kind == RegexKind::repeat && parts[1].parts[0].kind == RegexKind::chars &&
      parts[2].kind == RegexKind::end) {
    length = {std::exchange(parts[1].least, 0), std::exchange(parts[1].most, kUnlimited)};
  }
  return {automaton_of(std::move(regex), budget), length};
}

std::optional<std::string> pattern_of_format(std::string_view format) {
  const std::string date = "(?!0000)" + date_pattern();
  const std::string time = R"(([01]\d|2[0-3]):[0-5]\d:[0-5]\d(\.\d{1,9})?(Z|[+-]([01]\d|2[0-3]):[0-5]\d))";
  const std::string clock = R"(T(\d{1,4}H(\d{1,4}M(\d{1,6}S)?)?|\d{1,4}M(\d{1,6}S)?|\d{1,6}S))";
  const std::string days = R"((\d{1,4}Y(\d{1,4}M(\d{1,4}D)?)?|\d{1,4}M(\d{1,4}D)?|\d{1,4}D))";
  const std::string word = "[A-Za-z0-9]+(-[A-Za-z0-9]+)*";
  const std::string host = "(" + word + R"(\.)*[A-Za-z](-?[A-Za-z0-9])*)";
  const std::string octet = R"((25[0-5]|2[0-4]\d|1\d\d|[1-9]?\d))";
  const std::string ipv4 = "(" + octet + R"(\.){3})" + octet;
  const std::string path = R"(([\w.~!$&'()*+,;=:@/?-]|%[0-9a-fA-F]{2})*)";
  const std::string port = R"((:([1-9]\d{0,3}|[1-5]\d{4}))?)";
  const std::string uri = "([a-z][a-z0-9+.-]*://(" + host + "|" + ipv4 + ")" + port + "([/?]" + path +
                          ")?|(mailto|urn|tel|data):[\\w+]" + path + "|file:///" + path + ")(#" + path + ")?";
  const std::map<std::string_view, std::string> patterns = {
      {"date", date},
      {"time", time},
      {"date-time", date + "T" + time},
      {"duration", "P(" + days + "(" + clock + ")?|" + clock + R"(|\d{1,4}W))"},
      {"email", R"([\w%+'-]+(\.[\w%+'-]+)*@()" + word + R"(\.)+[A-Za-z]{2,24})"},
      {"hostname", "(?!.{64})" + host},
      {"ipv4", ipv4},
      {"ipv6", ipv6_pattern()},
      {"uri", uri},
      {"uuid", uuid_pattern("[0-9a-fA-F]", "[0-9a-fA-F]")},
      {"uuid4", uuid_pattern("4", "[89abAB]")},
      // Pydantic's names for any text.
      {"password", "[^]*"},
      {"binary", "[^]*"},
      {"path", "[^]*"},
  };
  const auto known = patterns.find(format);
  return known == patterns.end() ? std::nullopt : std::optional("^" + known->second + "$");
}

}  // namespace strata::grammar
