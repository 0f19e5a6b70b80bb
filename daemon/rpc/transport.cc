#include "daemon/rpc/transport.h"

#include <grpcpp/create_channel.h>
#include <grpcpp/security/credentials.h>
#include <grpcpp/support/channel_arguments.h>

#include <optional>

#include "daemon/rpc/error_details.pb.h"
#include "proto/message_text.h"

namespace tessera {
namespace {

constexpr char kErrorDomain[] = "tessera";
constexpr char kErrorInfoUrl[] = "type.googleapis.com/google.rpc.ErrorInfo";

// A status travels in headers, of which clients accept 8 KiB. The message is there twice, once
// with three bytes for each that is not ASCII.
constexpr size_t kMaxMessageTextBytes = 1400;
constexpr size_t kMaxFieldBytes = 200;

std::optional<rpc::ErrorInfo> ErrorInfoOf(const grpc::Status& status) {
  rpc::Status details;
  if (!details.ParseFromString(status.error_details())) return std::nullopt;
  for (const google::protobuf::Any& detail : details.details()) {
    rpc::ErrorInfo info;
    if (detail.type_url() == kErrorInfoUrl && info.ParseFromString(detail.value()) &&
        info.domain() == kErrorDomain) {
      return info;
    }
  }
  return std::nullopt;
}

}  // namespace

std::shared_ptr<grpc::Channel> OpenChannel(const HostPort& coordinator) {
  grpc::ChannelArguments arguments;
  arguments.SetMaxReceiveMessageSize(kMaxMessageBytes);
  arguments.SetInt(GRPC_ARG_KEEPALIVE_TIME_MS, kKeepaliveIntervalMs);
  arguments.SetInt(GRPC_ARG_KEEPALIVE_TIMEOUT_MS, kKeepaliveTimeoutMs);
  // A watch of a quiet job sends nothing but pings.
  arguments.SetInt(GRPC_ARG_HTTP2_MAX_PINGS_WITHOUT_DATA, 0);
  arguments.SetInt(GRPC_ARG_ENABLE_HTTP_PROXY, 0);
  arguments.SetInt(GRPC_ARG_SERVICE_CONFIG_DISABLE_RESOLUTION, 1);
  // A shared connection would hand one channel's backoff on to the next.
  arguments.SetInt(GRPC_ARG_USE_LOCAL_SUBCHANNEL_POOL, 1);
  arguments.SetInt(GRPC_ARG_INITIAL_RECONNECT_BACKOFF_MS, 100);
  arguments.SetInt(GRPC_ARG_MAX_RECONNECT_BACKOFF_MS, 1000);
  return grpc::CreateCustomChannel("dns:///" + ToString(coordinator),
                                   grpc::InsecureChannelCredentials(), arguments);
}

grpc::Status ToStatus(const RpcError& error) {
  rpc::ErrorInfo info;
  info.set_domain(kErrorDomain);
  info.set_reason(error.reason());
  if (!error.field().empty()) {
    (*info.mutable_metadata())["field"] = ToMessageText(error.field(), kMaxFieldBytes);
  }

  rpc::Status details;
  details.set_code(static_cast<int>(error.code()));
  details.set_message(ToMessageText(error.what(), kMaxMessageTextBytes));
  google::protobuf::Any& detail = *details.add_details();
  detail.set_type_url(kErrorInfoUrl);
  detail.set_value(info.SerializeAsString());
  return {static_cast<grpc::StatusCode>(error.code()), details.message(),
          details.SerializeAsString()};
}

RpcError ToError(const grpc::Status& status, const HostPort& coordinator) {
  const auto code = static_cast<RpcCode>(status.error_code());
  if (const std::optional<rpc::ErrorInfo> info = ErrorInfoOf(status)) {
    const auto field = info->metadata().find("field");
    return {code, status.error_message(), info->reason(),
            field == info->metadata().end() ? "" : field->second};
  }

  const std::string where = "at " + ToString(coordinator);
  const std::string cause = " (" + status.error_message() + ")";
  if (code == RpcCode::kUnavailable) {
    return {code, "no coordinator answers " + where +
                      ". Start one with `tessera serve --state DIR`, or name another with "
                      "--coordinator HOST:PORT or TESSERA_COORDINATOR." +
                      cause};
  }
  if (code == RpcCode::kDeadlineExceeded) {
    return {code, "the coordinator " + where + " did not answer in time."};
  }
  return {code, "a call to the coordinator " + where + " failed" + cause};
}

}  // namespace tessera
