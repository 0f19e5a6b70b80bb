#include "daemon/spec/source_map.h"

namespace tessera {

void SourceMap::Record(const std::string& field, const std::string& place) {
  for (const char separator : {'.', '['}) {
    const std::string prefix = field + separator;
    auto part = places_.lower_bound(prefix);
    while (part != places_.end() && part->first.starts_with(prefix))
      part = places_.erase(part);
  }
  places_[field] = place;
}

JobFileError SourceMap::ErrorAt(const std::string& field,
                                const std::string& cause_and_remedy) const {
  std::string known = field;
  while (!known.empty() && !places_.contains(known)) {
    const size_t separator = known.find_last_of(".[");
    known.resize(separator == std::string::npos ? 0 : separator);
  }
  std::string message;
  if (const auto place = places_.find(known); place != places_.end()) {
    message += place->second + ": ";
  }
  if (!field.empty()) message += field + ": ";
  return JobFileError{message + cause_and_remedy};
}

}  // namespace tessera
