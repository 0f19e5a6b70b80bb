#include "daemon/dashboard/dashboard.h"

#include <strings.h>

#include <algorithm>
#include <charconv>
#include <cstdint>
#include <optional>
#include <stdexcept>
#include <string_view>

#include "daemon/coordinator/coordinator.h"
#include "daemon/coordinator/refusal.h"
#include "proto/message_json.h"

namespace tessera {
namespace {

constexpr std::string_view kJobPrefix = "/api/v1/jobs/";

std::vector<std::string> HostNames(const HostPort& listen, const Security& security) {
  std::vector<std::string> names = security.allowed_hosts;
  names.insert(names.end(), {listen.host, "localhost"});
  return names;
}

HttpOptions OptionsFor(const HostPort& listen, const Security& security) {
  if (security.certificate.empty()) return {.listen = listen};
  return {.listen = listen,
          .tls = MakeServerContext(security.certificate, security.key, security.client_authority)};
}

HttpResponse Json(const google::protobuf::Message& message) {
  return {.body = ToJson(message)};
}

template <typename ListRequest>
ListRequest PageAskedFor(const HttpRequest& request) {
  ListRequest page;
  for (const auto& [name, value] : request.query) {
    int32_t size = 0;
    const char* const last = value.data() + value.size();
    const auto [end, error] = std::from_chars(value.data(), last, size);
    if (name == "page_token") {
      page.set_page_token(value);
    } else if (name == "page_size" && error == std::errc() && end == last) {
      page.set_page_size(size);
    } else {
      throw Refusal(Refusal::Reason::kInvalidRequest,
                    "a list takes only page_size, a whole number, and page_token.");
    }
  }
  return page;
}

int StatusFor(Refusal::Reason reason) {
  if (reason == Refusal::Reason::kJobNotFound) return 404;
  return reason == Refusal::Reason::kShuttingDown ? 503 : 400;
}

}  // namespace

Dashboard::Dashboard(Coordinator& coordinator, const HostPort& listen, const Security& security)
    : coordinator_(coordinator),
      tokens_(security.tokens),
      host_names_(HostNames(listen, security)),
      server_(OptionsFor(listen, security),
              [this](const HttpRequest& request) { return Answer(request); }) {}

// A web page can point a name of its own at this address, but the browser then sends that name.
bool Dashboard::AnswersTo(const HttpRequest& request) const {
  std::string host;
  try {
    host = ParseHostPort(request.host).host;
  } catch (const std::invalid_argument&) {
    return false;
  }
  const auto is_host = [&](const std::string& name) {
    return name.size() == host.size() && strcasecmp(name.c_str(), host.c_str()) == 0;
  };
  // A socket that listens at :: sees IPv4 callers in the second form.
  const bool is_own = request.local_address == host || request.local_address == "::ffff:" + host;
  return is_own || IsLoopback(host) || std::ranges::any_of(host_names_, is_host);
}

HttpResponse Dashboard::Answer(const HttpRequest& request) const {
  if (!AnswersTo(request)) {
    return HttpError(421,
                     "the Host header names no host that this server answers to. Use its address, "
                     "or start it with --allow-host NAME.");
  }
  if (request.path == "/healthz") return {.content_type = "text/plain", .body = "ok\n"};
  if (request.path == "/readyz") {
    if (!is_serving_) return HttpError(503, "the coordinator is shutting down.");
    return {.content_type = "text/plain", .body = "ready\n"};
  }
  if (const std::optional<Denial> denial = Authorize(tokens_, request.authorization, Role::kRead)) {
    return HttpError(denial->is_known ? 403 : 401, denial->message);
  }
  try {
    return Query(request);
  } catch (const Refusal& refusal) {
    return HttpError(StatusFor(refusal.reason()), refusal.what());
  }
}

HttpResponse Dashboard::Query(const HttpRequest& request) const {
  if (request.path == "/api/v1/jobs") {
    return Json(coordinator_.ListJobs(PageAskedFor<v1::ListJobsRequest>(request)));
  }
  if (request.path == "/api/v1/workers") {
    return Json(coordinator_.ListWorkers(PageAskedFor<v1::ListWorkersRequest>(request)));
  }
  if (request.path.starts_with(kJobPrefix)) {
    return Json(coordinator_.GetJob(request.path.substr(kJobPrefix.size())));
  }
  return HttpError(404,
                   "there is no such page. Try /healthz, /readyz, /api/v1/jobs, /api/v1/jobs/ID or "
                   "/api/v1/workers.");
}

}  // namespace tessera
