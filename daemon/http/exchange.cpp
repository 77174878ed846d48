#include "daemon/http/exchange.h"

#include "daemon/http/connection.h"

namespace strata::http {

void Exchange::respond(Response response) const {
  if (const auto connection = connection_.lock()) connection->respond(std::move(response));
}

void Exchange::begin_stream(KeepAlive keep_alive, const char* content_type) const {
  if (const auto connection = connection_.lock())
    connection->begin_stream(std::move(keep_alive), content_type);
}

void Exchange::send(std::string_view events) const {
  if (const auto connection = connection_.lock()) connection->send(events);
}

void Exchange::end_stream() const {
  if (const auto connection = connection_.lock()) connection->end_stream();
}

void Exchange::cut_off() const {
  if (const auto connection = connection_.lock()) connection->close();
}

void Exchange::note(std::string text) const {
  if (const auto connection = connection_.lock()) connection->note(std::move(text));
}

}  // namespace strata::http
