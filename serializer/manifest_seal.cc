#include "serializer/manifest_seal.h"

#include <fmt/format.h>
#include <xxhash.h>

#include <algorithm>
#include <bit>
#include <charconv>
#include <optional>

#include "serializer/manifest_outline.h"

namespace tessera {
namespace {

// The end of the text, which follows from all that is before it.
std::string SealOf(std::string_view body) {
  return fmt::format(",\"checksum\":\"{:016x}\"}}\n", XXH3_64bits(body.data(), body.size()));
}

bool IsSealed(std::string_view text) {
  const size_t seal_size = SealOf("").size();
  return text.size() > seal_size && text.ends_with(SealOf(text.substr(0, text.size() - seal_size)));
}

// Where the version's digits begin.
std::optional<size_t> FindVersion(std::string_view text) {
  size_t at = 0;
  const auto skip_spaces = [&] {
    at = std::min(text.find_first_not_of(" \t\r\n", at), text.size());
  };
  for (const std::string_view token : {"{", "\"format_version\"", ":"}) {
    skip_spaces();
    if (!text.substr(at).starts_with(token)) return std::nullopt;
    at += token.size();
  }
  skip_spaces();
  return at;
}

// One flipped bit can make this format's version look like a later one.
bool IsFlippedVersion(std::string_view text, size_t at) {
  constexpr char kDigit = '0' + kCheckpointFormatVersion;
  if (!std::has_single_bit(static_cast<unsigned char>(text[at] ^ kDigit))) return false;
  std::string mended(text);
  mended[at] = kDigit;
  return IsSealed(mended);
}

}  // namespace

std::string SealManifest(std::string_view json) {
  const std::string_view body = json.substr(0, json.rfind('}'));
  return std::string(body) + SealOf(body);
}

void CheckManifestSeal(std::string_view text, const std::filesystem::path& checkpoint) {
  const std::optional<size_t> at = FindVersion(text);
  int64_t version = 0;
  if (at) std::from_chars(text.data() + *at, text.data() + text.size(), version);
  if (version < 1) {
    ThrowDamage(checkpoint, fmt::format("{} does not begin with a format_version", kManifestName));
  }
  if (version > kCheckpointFormatVersion && !IsFlippedVersion(text, *at)) {
    throw NewerCheckpointFormat(fmt::format(
        "checkpoint {} has format version {}, which is newer than this release of Tessera reads "
        "(up to {}). Use the release that wrote it, or a later one.",
        checkpoint.string(), version, kCheckpointFormatVersion));
  }
  if (!IsSealed(text)) {
    ThrowDamage(checkpoint,
                fmt::format("{} fails its checksum: it was changed or cut short", kManifestName));
  }
}

}  // namespace tessera
