#include "engine/text/grammar/compiler.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <deque>
#include <set>
#include <tuple>

#include "engine/base/strings.h"
#include "engine/text/chat/marks.h"
#include "engine/text/grammar/alternatives.h"
#include "engine/text/grammar/bare_text.h"
#include "engine/text/grammar/pattern.h"
#include "engine/text/grammar/text_rules.h"
#include "engine/text/tools/lookahead.h"
#include "engine/text/tools/tags.h"

namespace strata::grammar {
namespace {

constexpr size_t kCounterBits = 32;
constexpr size_t kMaxFieldsToMix =
    128;  // Each field in order is followed by a choice of all the movable ones.

constexpr std::string_view kMarkedQuote(&text::mark::kQuote, 1);

// The keys that Gemma 4 can write without quotes.
const Automaton& bare_keys() {
  static const Automaton kKeys = [] {
    constexpr std::string_view kBarred = R"(\x00-\x1f:={}\[\](),"'<)";
    Budget own;
    return texts_matching(fmt::format("^[^{0} ]([^{0}]*[^{0} ])?$", kBarred), own);
  }();
  return kKeys;
}

std::string gemma_key(std::string_view name) {
  return fmt::format("{0}{1}{0}", bare_keys().accepts(name) ? "" : kMarkedQuote, name);
}

std::string as_gemma_writes(const json::Value& value) {
  if (value.is_text()) return fmt::format("{0}{1}{0}", kMarkedQuote, value.text());
  std::vector<std::string> parts;
  if (value.is_array()) {
    for (const json::Value& item : value.items()) parts.push_back(as_gemma_writes(item));
    return fmt::format("[{}]", fmt::join(parts, ","));
  }
  if (!value.is_object()) return value.dump();
  for (const auto& [name, member] : value.members())
    parts.push_back(gemma_key(name) + ':' + as_gemma_writes(member));
  return fmt::format("{{{}}}", fmt::join(parts, ","));
}

// What an object may hold. The fields that are not movable come in this order.
struct Layout {
  struct Field {
    std::string_view name;
    bool required;
    bool possible;
    bool movable = false;
  };
  std::vector<Field> fields;
  bool may_be_empty = true;
  uint32_t most_others = 0;
};

class Compiler {
 public:
  Compiler(const json::Value& schema, Syntax syntax, Strictness strictness, Budget& budget)
      : syntax_(syntax), strictness_(strictness), budget_(budget) {
    if (syntax == Syntax::parameters) as_parsed_.emplace(std::vector<tools::Tool>{{"", schema.dump()}});
  }

  Network run(const Schema* root) {
    NodeId start = kDead;
    for (Alternative& shape : shapes_.of({root})) {
      if (syntax_ != Syntax::json) shape.types &= tools::kObject;
      const bool has_tags = shape.types != 0 && shape.values() == nullptr;
      start = out_.either(start, syntax_ != Syntax::parameters ? rule(shape)
                                 : has_tags                    ? object(shape, Spelling::raw)
                                                               : kDead);
    }
    // A queue, since references can chain further than the stack could follow.
    for (; !pending_.empty(); pending_.pop_front()) {
      const auto& [shape, declared] = *pending_.front();
      out_.define(declared, json_value(shape));
    }
    return out_.finish(start);
  }

 private:
  using Rules = std::map<Alternative, NodeId>;

  NodeId rule(const Alternative& shape) {
    const auto [known, is_new] = rules_.try_emplace(shape);
    if (is_new) {
      known->second = out_.declare();
      pending_.emplace_back(known);
    }
    return known->second;
  }

  NodeId value(const Schemas& schemas, NodeId next) {
    NodeId ways = kDead;
    for (const Alternative& shape : shapes_.of(schemas)) ways = out_.either(ways, rule(shape));
    return out_.call(ways, next);
  }

  // A rule for what follows a <parameter>'s start tag. A string is bare, and the rest is JSON.
  NodeId tagged_value(const Schemas& schemas, std::string_view name) {
    // A value cannot hold the tags that end it, so a slip in them is allowed here, and repaired by the
    // parser. Were it barred, all of the tag but its last byte would stay in the value.
    const std::string end_tag = fmt::format("{}\n", tools::kCloseParameter);
    const NodeId slip =
        out_.either(kReturn, out_.literal(fmt::format("{}\n", tools::kCloseFunction), kReturn));
    const NodeId next_line = out_.literal("\n", out_.either(out_.literal(end_tag, kReturn), slip));
    const NodeId any_line = out_.either(next_line, out_.literal(end_tag, slip));

    std::vector<Alternative> shapes = shapes_.of(schemas);
    const tools::Types unrestricted = unrestricted_types(shapes);
    NodeId ways = kDead;
    const auto add = [&](NodeId way) { ways = out_.either(ways, way); };
    for (Alternative& shape : shapes) {
      if ((shape.types & tools::kString) != 0) {
        const auto [texts, may_shrink] =
            bare_.of(shape, as_parsed_->types_of("", name), unrestricted, budget_);
        add(out_.call(string(shape, texts, Spelling::raw), may_shrink ? any_line : next_line));
        if (may_shrink) add(slip);
        shape.types &= ~tools::kString;
      }
      if (shape.types != 0) add(out_.call(rule(shape), any_line));
    }
    // Chat templates show earlier calls with Python's words.
    if ((unrestricted & tools::kNull) != 0) add(out_.literal("None", any_line));
    if ((unrestricted & tools::kBoolean) != 0)
      add(out_.either(out_.literal("True", any_line), out_.literal("False", any_line)));
    return ways;
  }

  NodeId json_value(const Alternative& shape) {
    NodeId ways = kDead;
    const auto add = [&](NodeId way) { ways = out_.either(ways, way); };
    const auto has = [&](tools::Types types) { return (shape.types & types) != 0; };
    budget_.spend(shape.parts.size());
    if (has(tools::kString)) add(quoted(shape));
    if (const Values* values = shape.values()) {
      if (has(tools::kArray | tools::kObject)) refuse_keywords_of_containers(shape);
      for (const auto& entry : *values) {
        budget_.spend(shape.parts.size());
        if (entry.second.is_text() || !shape.admits(entry)) continue;
        add(out_.literal(
            is_gemma() ? as_gemma_writes(entry.second) : entry.second.dump(json::Spacing::python), kReturn));
      }
      return ways;
    }
    if (has(tools::kNull)) add(out_.literal("null", kReturn));
    if (has(tools::kBoolean)) add(out_.either(out_.literal("true", kReturn), out_.literal("false", kReturn)));
    if (has(tools::kNumber)) add(number(shape));
    if (has(tools::kArray)) add(array(shape));
    if (has(tools::kObject)) add(out_.literal("{", object(shape, Spelling::escaped)));
    return ways;
  }

  void refuse_keywords_of_containers(const Alternative& shape) {
    for (const Schema* part : shape.parts) {
      for (const char* keyword :
           {"items", "prefixItems", "minItems", "maxItems", "uniqueItems", "properties", "required",
            "additionalProperties", "propertyNames", "minProperties", "maxProperties"}) {
        if (part->source[keyword])
          refuse(strictness_, part->source[keyword], "it applies to an enum or a const");
      }
    }
  }

  NodeId number(const Alternative& shape) {
    const std::vector<Bound> bounds = shape.all(&Schema::bounds);
    const std::vector<int> divisors = shape.all(&Schema::divisors);
    const bool integers = (shape.types & tools::kFraction) == 0 || !divisors.empty();
    json::Writer key;
    key.begin_array().value(integers).value(divisors);
    for (const Bound& bound : bounds)
      bound.value.write(key.value(bound.side == Bound::Side::lower).value(bound.exclusive));
    NodeId& known = number_rules_[key.take()];
    if (known != kDead) return known;
    known = texts_.text(numbers(integers, bounds, divisors, budget_), kUnlimited, Spelling::raw);
    if (!integers && !bounds.empty())
      known = out_.either(known, texts_.text(scientific_numbers(bounds, budget_), kUnlimited, Spelling::raw));
    return known;
  }

  // Branches of a union that have the same string share its nodes, so that a matcher follows them as one.
  NodeId quoted(const Alternative& shape) {
    const NodeId text = string(shape, nullptr, is_gemma() ? Spelling::raw : Spelling::escaped);
    NodeId& known = quoted_rules_[text];
    if (known == kDead) known = in_quotes(text);
    return known;
  }

  NodeId in_quotes(NodeId text) {
    const std::string_view quote = is_gemma() ? kMarkedQuote : "\"";
    return out_.literal(quote, out_.call(text, out_.literal(quote, kReturn)));
  }

  // A rule for the shape's strings. `within` narrows them further, unless it is null, and must outlive this.
  NodeId string(const Alternative& shape, const Automaton* within, Spelling spelling) {
    if ((shape.types & tools::kString) == 0) return kDead;
    if (const Values* values = shape.values()) {
      NodeId ways = kDead;
      for (const auto& [key, value] : *values) {
        budget_.spend(shape.parts.size() * (1 + key.size() / 16));
        if (!value.is_text() || !shape.admits_text(value.text())) continue;
        if (within != nullptr && !within->accepts(value.text())) continue;
        const std::string_view escaped = std::string_view(key).substr(1, key.size() - 2);
        ways = out_.either(ways, out_.literal(spelling == Spelling::raw ? value.text() : escaped, kReturn));
      }
      return ways;
    }
    const Counts length = shape.counts(&Schema::length);
    const std::vector<const Automaton*> patterns = shape.all(&Schema::patterns);
    const auto [known, is_new] =
        string_rules_.try_emplace({length.least, length.most, patterns, within, spelling});
    if (!is_new) return known->second;
    try {
      return known->second = texts_.text(texts_of(length.least, patterns, within), length.most, spelling);
    } catch (const Error& error) {
      if (shape.parts.empty()) throw;
      throw Error("the minLength, format and pattern of {} cannot be enforced: {}",
                  shape.parts.back()->source.path(), error.what());
    }
  }

  Automaton texts_of(uint32_t least, const std::vector<const Automaton*>& patterns, const Automaton* within) {
    Automaton texts = within != nullptr ? *within : texts_of_at_least(0, budget_);
    const auto narrow = [&](const auto& narrowed) {
      Budget part = budget_.part();
      try {
        texts = narrowed(strictness_ == Strictness::strict ? budget_ : part);
      } catch (const Error&) {
        if (strictness_ == Strictness::strict) throw;
      }
    };
    for (const Automaton* pattern : patterns)
      narrow([&](Budget& budget) { return intersection(texts, *pattern, budget); });
    if (least > 0)
      narrow([&](Budget& budget) { return intersection(texts, texts_of_at_least(least, budget), budget); });
    return texts;
  }

  NodeId array(const Alternative& shape) {
    const Counts count = shape.counts(&Schema::item_count);
    const bool unique = std::ranges::any_of(shape.parts, &Schema::unique_items);
    if (count.least > count.most || (unique && !has_enough_values(shape, count.least))) return kDead;
    // The first item, and those with a schema of their own, are written out. The counter does the rest.
    uint32_t written = 1;
    for (const Schema* part : shape.parts) written = std::max<uint32_t>(written, part->first_items.size());
    written = std::min(written, count.most);
    const uint32_t least = count.least - std::min(count.least, written);
    const uint32_t most = count.most == kUnlimited ? kUnlimited : count.most - written;

    const NodeId close = space(out_.literal("]", kReturn));
    const NodeId loop = out_.declare();
    const NodeId more = comma(value(shape.item(written), loop));
    const NodeId possible = value(shape.item(written), kReturn);
    NodeId rest =
        out_.define(loop, out_.either(out_.at_least(least, possible, close), out_.count(least, most, more)));
    for (uint32_t index = written; index-- > 0;) {
      const NodeId item = value(shape.item(index), rest);
      rest = out_.either(index >= count.least ? close : kDead, index == 0 ? space(item) : comma(item));
    }
    return out_.literal("[", unique ? out_.set(rest) : rest);
  }

  bool has_enough_values(const Alternative& shape, uint32_t least) {
    return least < 2 || !shape.all(&Schema::first_items).empty() ||
           shapes_.most_values(shape.item(least - 1)) >= least;
  }

  Layout lay_out(const Alternative& shape) {
    std::set<std::string_view> required = shape.discriminators;
    std::vector<std::string_view> names = shape.all(&Schema::names);
    for (const std::string_view name : shape.all(&Schema::required)) {
      required.insert(name);
      names.push_back(name);
    }
    Layout layout;
    const std::vector<Alternative> name_shapes = shapes_.of(shape.all(&Schema::property_names));
    std::set<std::string_view> seen;
    for (const std::string_view name : names) {
      budget_.spend(name_shapes.size() + shape.parts.size());
      const bool possible =
          std::ranges::any_of(name_shapes, [&](const Alternative& s) { return s.admits_text(name); });
      if (seen.insert(name).second) layout.fields.push_back({name, required.contains(name), possible});
    }
    const bool open = !shape.is_closed_by_default();
    const Counts count = shape.counts(&Schema::property_count);
    layout.may_be_empty = count.least == 0;
    const size_t listed = std::min<size_t>(count.most, layout.fields.size());
    layout.most_others = !open ? 0 : count.most == kUnlimited ? kUnlimited : count.most - listed;
    for (const Schema* part : shape.parts) {
      if (part->property_count.least > std::max<size_t>(required.size(), 1)) {
        refuse(strictness_, part->source["minProperties"],
               "it may be 1, or the number of required properties");
      }
      if (part->property_count.most < layout.fields.size()) {
        refuse(strictness_, part->source["maxProperties"], "it is below the number of listed properties");
      }
    }
    free_the_order(layout);
    return layout;
  }

  // A model that has passed an optional field must be able to come back to it. An answer's required fields
  // keep their order, with which a schema can ask for reasons before a verdict.
  void free_the_order(Layout& layout) const {
    const bool counts_others = layout.most_others != 0 && layout.most_others != kUnlimited;
    const size_t optional = std::ranges::count(layout.fields, false, &Layout::Field::required);
    if (counts_others || optional > kCounterBits || layout.fields.size() > kMaxFieldsToMix) return;
    const bool all = syntax_ != Syntax::json && layout.fields.size() <= kCounterBits;
    for (Layout::Field& field : layout.fields) field.movable = all || !field.required;
  }

  // What follows the { of JSON or of Gemma's object if the spelling is escaped, and <parameter> tags if it is
  // raw.
  NodeId object(const Alternative& shape, Spelling spelling) {
    const bool is_json = spelling == Spelling::escaped;
    const auto separated = [&](NodeId next) { return is_json ? comma(next) : next; };
    const Layout layout = lay_out(shape);

    std::vector<NodeId> movable;  // Each has its bit of the counter.
    uint32_t required_bits = 0;
    NodeId all_required = kReturn;
    for (const Layout::Field& field : layout.fields) {
      if (!field.movable) continue;
      movable.push_back(listed_member(shape, field, spelling));
      if (!field.required) continue;
      required_bits |= 1U << (movable.size() - 1);
      all_required = out_.call(movable.back(), all_required);
    }
    const NodeId other = layout.most_others == 0 ? kDead
                                                 : member(other_name(shape, layout, spelling), "",
                                                          shape.all(&Schema::other_properties), spelling);
    const auto any_movable = [&](bool is_first, NodeId next) {
      const auto way = [&](NodeId rule) {
        return is_first ? out_.call(rule, next) : separated(out_.call(rule, next));
      };
      NodeId ways = other == kDead ? kDead : out_.count(0, layout.most_others, way(other));
      for (size_t bit = 0; bit < movable.size(); ++bit)
        ways = out_.either(ways, out_.once(1U << bit, way(movable[bit])));
      return ways;
    };

    // Going backwards: `next` is any field in order that is still to come, and `end` is kDead if one is
    // required.
    NodeId end =
        out_.all_of(required_bits, all_required, is_json ? space(out_.literal("}", kReturn)) : kReturn);
    NodeId next = kDead;
    const auto after_a_member = [&] {
      const NodeId loop = out_.declare();
      return out_.define(loop, out_.either(out_.either(end, separated(next)), any_movable(false, loop)));
    };
    NodeId after = after_a_member();
    for (auto field = layout.fields.rbegin(); field != layout.fields.rend(); ++field) {
      if (field->movable) continue;
      const NodeId own = out_.call(listed_member(shape, *field, spelling), after);
      next = field->required ? own : out_.either(own, next);
      if (field->required) end = kDead;
      after = after_a_member();
    }
    const NodeId first = out_.either(next, any_movable(true, after));
    return out_.either(layout.may_be_empty ? end : kDead, is_json ? space(first) : first);
  }

  NodeId listed_member(const Alternative& shape, const Layout::Field& field, Spelling spelling) {
    if (spelling == Spelling::raw && !tools::fits_in_tag(field.name)) {
      if (!field.required) return kDead;
      throw Error("the name \"{}\" cannot be written in a <parameter> tag; rename it", printable(field.name));
    }
    if (!field.possible) return kDead;
    if (is_gemma())
      return member(out_.literal(gemma_key(field.name), kReturn), field.name, shape.property(field.name),
                    spelling);
    const std::string quoted = json::Writer().value(field.name).take();
    const NodeId name =
        out_.literal(spelling == Spelling::raw ? field.name : quoted.substr(1, quoted.size() - 2), kReturn);
    return member(name, field.name, shape.property(field.name), spelling);
  }

  // A rule for a name and its value. `name` is empty if the schema does not list it.
  NodeId member(NodeId name_rule, std::string_view name, const Schemas& schemas, Spelling spelling) {
    if (is_gemma()) return out_.call(name_rule, out_.literal(":", space(value(schemas, kReturn))));
    if (spelling == Spelling::escaped)
      return out_.literal("\"", out_.call(name_rule, out_.literal("\":", space(value(schemas, kReturn)))));
    return out_.literal(tools::kOpenParameter,
                        out_.call(name_rule, out_.literal(">\n", tagged_value(schemas, name))));
  }

  // A rule for the names that the layout does not list.
  NodeId other_name(const Alternative& shape, const Layout& layout, Spelling spelling) {
    std::vector<std::string_view> listed(layout.fields.size());
    std::ranges::transform(layout.fields, listed.begin(), &Layout::Field::name);
    Automaton& names = other_names_.emplace_back(inverse(one_of(listed, budget_), budget_));
    if (spelling == Spelling::raw)
      names = intersection(names, texts_matching(R"(^[\w.$-]{1,64}$)", budget_), budget_);
    const auto rule_of = [&](const Automaton& within) {
      NodeId ways = kDead;
      for (const Alternative& name : shapes_.of(shape.all(&Schema::property_names)))
        ways = out_.either(ways, string(name, &within, is_gemma() ? Spelling::raw : spelling));
      return ways;
    };
    if (!is_gemma()) return rule_of(names);
    const Automaton& bare = other_names_.emplace_back(intersection(names, bare_keys(), budget_));
    names = intersection(names, inverse(bare_keys(), budget_), budget_);
    return out_.either(rule_of(bare), in_quotes(rule_of(names)));
  }

  [[nodiscard]] bool is_gemma() const { return syntax_ == Syntax::gemma; }

  NodeId space(NodeId next) { return out_.call(space_, next); }
  NodeId comma(NodeId next) { return out_.literal(",", space(next)); }

  Syntax syntax_;
  Strictness strictness_;
  Budget& budget_;
  Builder out_{budget_};
  TextRules texts_{out_};
  Shapes shapes_{strictness_, budget_};

  NodeId space_ = texts_.white_space();
  std::optional<tools::ToolSchemas> as_parsed_;  // The types that the parser gives to <parameter>s.
  BareTexts bare_;
  std::deque<Automaton> other_names_;
  Rules rules_;
  std::deque<Rules::const_iterator> pending_;
  std::map<std::string, NodeId> number_rules_;
  std::map<NodeId, NodeId> quoted_rules_;
  std::map<std::tuple<uint32_t, uint32_t, std::vector<const Automaton*>, const Automaton*, Spelling>, NodeId>
      string_rules_;
};

}  // namespace

Network compile(const json::Value& schema, Syntax syntax, Strictness strictness, Budget& budget) {
  const SchemaReader reader(schema, strictness, budget);
  Network network = Compiler(schema, syntax, strictness, budget).run(reader.root());
  if (network.start == kDead) {
    throw Error("no {} satisfies {}; look for bounds that cross, or a required part that holds itself",
                syntax == Syntax::json ? "value" : "object", schema.path());
  }
  return network;
}

}  // namespace strata::grammar
