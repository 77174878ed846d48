#include "daemon/http/exchange.h"

#include "daemon/http/connection.h"

namespace strata::http {

void Exchange::respond(Response response) const {
  if (const auto connection = connection_.lock()) connection->respond(std::move(response));
}

void Exchange::begin_stream(KeepAlive keep_alive) const {
  if (const auto connection = connection_.lock()) connection->begin_stream(std::move(keep_alive));
}

void Exchange::send(std::string_view events) const {
  if (const auto connection = connection_.lock()) connection->send(events);
}

void Exchange::end_stream() const {
  if (const auto connection = connection_.lock()) connection->end_stream();
}

}  // namespace strata::http
