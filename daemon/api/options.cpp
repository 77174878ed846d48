#include "daemon/api/options.h"

#include <algorithm>
#include <charconv>
#include <limits>

#include "daemon/api/fields.h"
#include "engine/base/strings.h"

namespace strata::api {
namespace {

using json::Value;
using Names = std::initializer_list<std::string_view>;

constexpr size_t kMaxSaltBytes = 1024;
constexpr double kStrongestBias = 100;

// Calls `read` with each value that the option has been given.
template <class Read>
void for_each_given(const Value& body, Names names, const Read& read) {
  for (const std::string_view name : names) {
    if_given(body, name, read);
    if_given(body, "options", [&](const Value& options) {
      if (options[name]) read(options[name]);
    });
  }
}

// The same for an option that can have only one value.
template <class Read>
void read_option(const Value& body, Names names, const Read& read) {
  Value first;
  for_each_given(body, names, [&](const Value& value) {
    read(value);
    if (!first) first = value;
    const bool agree = first.is_number() ? first.number() == value.number() : first.dump() == value.dump();
    if (!agree)
      throw Error("{} and {} are one option, and differ; send one of them", first.path(), value.path());
  });
}

// llama.cpp's servers count only so many of the last tokens: none for 0, and all for -1.
void read_penalty_window(const Value& window, serve::SamplingOptions& options) {
  options.penalty_window = read_count(window, -1);
  if (window.integer(-1) != 0) return;
  options.repetition_penalty = 1;
  options.presence_penalty = options.frequency_penalty = 0;
}

serve::SamplingOptions read_sampling(const Value& body, serve::SamplingOptions options) {
  for (const serve::SamplingField& field : serve::kSamplingFields) {
    const auto read = [&](const Value& value) {
      options.*field.member = static_cast<float>(value.number(field.least, field.most));
    };
    field.member == &serve::SamplingOptions::repetition_penalty
        ? read_option(body, {field.name, "repeat_penalty"}, read)
        : read_option(body, {field.name}, read);
  }
  read_option(body, {"top_k"}, [&](const Value& value) { options.top_k = read_count(value, -1); });
  read_option(body, {"repeat_last_n"}, [&](const Value& window) { read_penalty_window(window, options); });
  return options;
}

// Every limit holds. -1 and llama.cpp's -2 stand for none.
int read_max_tokens(const Value& body, int otherwise) {
  constexpr int kNoLimit = std::numeric_limits<int>::max();
  std::optional<int> least;
  const Names names = {"max_tokens",        "max_completion_tokens",
                       "max_output_tokens", "max_new_tokens",
                       "n_predict",         "num_predict"};
  for_each_given(body, names, [&](const Value& limit) {
    least = std::min(least.value_or(kNoLimit), limit.integer(-2) < 0 ? kNoLimit : read_count(limit, 0));
  });
  return least.value_or(otherwise);
}

// OpenAI's {"id": bias}, or llama.cpp's [[id, bias]], in which a bias may be false.
std::map<Token, float> read_logit_bias(const Value& biases, int vocabulary) {
  if (biases.size() > static_cast<size_t>(vocabulary))
    throw Error("{} has more entries than the vocabulary has tokens, which is {}", biases.path(), vocabulary);
  const auto read_bias = [](const Value& bias) {
    return static_cast<float>(bias.is_flag() && !bias.flag() ? -kStrongestBias
                                                             : bias.number(-kStrongestBias, kStrongestBias));
  };
  std::map<Token, float> result;
  if (biases.is_array()) {
    for (const Value& entry : biases.items()) {
      if (!entry.is_array() || entry.size() != 2) entry.reject("a token id and its bias");
      const std::vector<Value> pair = entry.items();
      result[static_cast<Token>(pair[0].integer(0, vocabulary - 1))] += read_bias(pair[1]);
    }
    return result;
  }
  for (const auto& [key, bias] : biases.members()) {
    Token token = kNoToken;
    const char* end = std::from_chars(key.data(), key.data() + key.size(), token).ptr;
    if (end != key.data() + key.size() || token < 0 || token >= vocabulary) {
      throw Error("the keys of logit_bias must be token ids from 0 to {}, not \"{}\"", vocabulary - 1,
                  printable(key));
    }
    result[token] = read_bias(bias);
  }
  return result;
}

void add_stop_strings(const Value& stop, std::vector<std::string>& strings) {
  if (!stop.is_text() && !stop.is_array()) stop.reject("a string or a list of strings");
  if (const size_t count = strings.size() + (stop.is_text() ? 1 : stop.size());
      count > serve::kMaxStopStrings)
    throw Error("{} may have {} strings, not {}", stop.path(), serve::kMaxStopStrings, count);

  for (const Value& item : stop.is_text() ? std::vector{stop} : stop.items()) {
    const std::string_view text = item.text();
    if (text.size() > serve::kMaxStopStringBytes) {
      throw Error("{} may have {} bytes, not {}", item.path(), serve::kMaxStopStringBytes, text.size());
    }
    if (!text.empty()) strings.emplace_back(text);
  }
}

std::vector<Token> read_stop_tokens(const Value& list, const serve::ServedModel& model) {
  if (list.size() > static_cast<size_t>(model.vocabulary))
    throw Error("{} has more entries than the vocabulary has tokens, which is {}", list.path(),
                model.vocabulary);
  std::vector<Token> tokens = read_tokens(list, model);
  std::ranges::sort(tokens);
  return tokens;
}

std::string read_salt(const Value& salt) {
  if (salt.text().size() > kMaxSaltBytes)
    throw Error("{} may have {} bytes, not {}", salt.path(), kMaxSaltBytes, salt.text().size());
  return std::string(salt.text());
}

}  // namespace

serve::SamplingOptions with_defaults(serve::SamplingOptions options,
                                     const settings::RequestDefaults& defaults) {
  const auto take = [&]<class T>(const char* name, T& option) {
    if (const auto found = defaults.sampling.find(name); found != defaults.sampling.end())
      option = static_cast<T>(found->second);
  };
  for (const serve::SamplingField& field : serve::kSamplingFields) take(field.name, options.*field.member);
  take("top_k", options.top_k);
  return options;
}

serve::Request read_generation_options(const Value& body, const serve::ServedModel& model,
                                       const serve::SamplingOptions& defaults, int default_max_tokens) {
  serve::Request request{.max_tokens = read_max_tokens(body, default_max_tokens),
                         .sampling = read_sampling(body, defaults)};
  read_option(body, {"seed"}, [&](const Value& seed) {
    if (seed.integer() != -1) request.seed = static_cast<uint64_t>(seed.integer());
  });
  read_option(body, {"logit_bias"},
              [&](const Value& biases) { request.logit_bias = read_logit_bias(biases, model.vocabulary); });
  for_each_given(body, {"stop", "stop_sequences"},
                 [&](const Value& stop) { add_stop_strings(stop, request.stop_strings); });
  read_option(body, {"stop_token_ids"},
              [&](const Value& list) { request.stop_tokens = read_stop_tokens(list, model); });
  read_option(body, {"ignore_eos"}, [&](const Value& flag) { request.ignore_eos = flag.flag(); });
  read_option(body, {"cache_prompt"}, [&](const Value& flag) { request.cache_prompt = flag.flag(); });
  read_option(body, {"cache_salt"}, [&](const Value& salt) { request.cache_scope = read_salt(salt); });
  return request;
}

int read_count(const Value& value, int least) {
  return static_cast<int>(std::clamp<int64_t>(value.integer(least), 0, std::numeric_limits<int>::max()));
}

}  // namespace strata::api
