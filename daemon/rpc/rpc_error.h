#pragma once

#include <stdexcept>
#include <string>
#include <utility>

namespace tessera {

// gRPC's status codes, with their numbers.
enum class RpcCode {
  kCancelled = 1,
  kUnknown = 2,
  kInvalidArgument = 3,
  kDeadlineExceeded = 4,
  kNotFound = 5,
  kAlreadyExists = 6,
  kPermissionDenied = 7,
  kResourceExhausted = 8,
  kFailedPrecondition = 9,
  kAborted = 10,
  kOutOfRange = 11,
  kUnimplemented = 12,
  kInternal = 13,
  kUnavailable = 14,
  kDataLoss = 15,
  kUnauthenticated = 16,
};

// A call that failed. what() is fit to show to the user as it is.
class RpcError : public std::runtime_error {
 public:
  RpcError(RpcCode code, const std::string& message, std::string reason = "",
           std::string field = "")
      : std::runtime_error(message),
        code_(code),
        reason_(std::move(reason)),
        field_(std::move(field)) {}

  RpcCode code() const { return code_; }
  // The coordinator's name for the refusal, such as "INVALID_SPEC" or "MISSING_INPUT". Empty if
  // the coordinator did not answer.
  const std::string& reason() const { return reason_; }
  // With those two reasons, SpecError's field. Otherwise the request's field at fault, if any.
  const std::string& field() const { return field_; }

 private:
  RpcCode code_;
  std::string reason_;
  std::string field_;
};

}  // namespace tessera
