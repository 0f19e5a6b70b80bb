#pragma once

#include <map>
#include <stdexcept>
#include <string>

namespace tessera {

// A job file, or an override, that cannot be used. what() is `job.yaml:14: field: cause. Remedy.`
class JobFileError : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

// Remembers where each field of a job was written, so that a later error can point there.
class SourceMap {
 public:
  // `place` is `job.yaml:14` or `--set`. Forgets the places of the field's parts.
  void Record(const std::string& field, const std::string& place);

  // Points to the field, or for one that was left out to the nearest field around it.
  JobFileError ErrorAt(const std::string& field, const std::string& cause_and_remedy) const;

 private:
  std::map<std::string, std::string> places_;
};

}  // namespace tessera
