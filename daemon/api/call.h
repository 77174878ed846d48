// What an API dialect makes of a request's body: the engine's requests, and a translator for their events.
//
// A dialect only translates. It does no I/O and knows of no thread.
#pragma once

#include <memory>
#include <span>
#include <string>
#include <vector>

#include "daemon/api/errors.h"
#include "engine/base/platform/request_ram.h"
#include "engine/serve/request/reply_event.h"
#include "engine/serve/request/request.h"
#include "engine/settings/settings.h"

namespace strata::serve {
struct OpenModel;
}

namespace strata::api {

// What the server knows of a request beside its body.
struct Defaults : settings::RequestDefaults {
  std::string client;  // equal for requests that may learn of each other, as with Request::cache_scope
};

using Events = std::vector<serve::ReplyEvent>;

// Serves one reply, either as a stream or whole. A choice is an index into Call::requests.
class Translator {
 public:
  virtual ~Translator() = default;

  // These three give the events of a stream, or nothing. No event follows an error.
  virtual std::string stream_opening() = 0;
  virtual std::string stream_event(size_t choice, const serve::ReplyEvent& event) = 0;
  virtual std::string keep_alive() = 0;

  // The body for all the events of each choice, once all have finished.
  virtual std::string whole(std::span<const Events> choices) = 0;
};

// What the client does not want of the model's output.
struct Omissions {
  bool later_calls = false;  // those after the first
  bool reasoning = false;
};

struct Call {
  std::vector<serve::Request> requests;  // one for each choice. Their cache_scope is only the client's salt.
  bool stream = false;
  std::shared_ptr<Translator> translator;
  Omissions omissions;
  ErrorForm error_form = ErrorForm::openai;
  bool streams_overflow = false;  // A stream's client expects to hear of too long a prompt in an event.
  const char* stream_type = http::kEventStream;
  std::shared_ptr<serve::OpenModel> model;  // The translator may refer to it.
  std::shared_ptr<RamLease> ram;            // for the requests
};

}  // namespace strata::api
