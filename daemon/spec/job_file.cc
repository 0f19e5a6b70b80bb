#include "daemon/spec/job_file.h"

#include <utf8_range.h>

#include <cstdlib>
#include <system_error>

#include "daemon/spec/input_paths.h"
#include "daemon/spec/message_reader.h"
#include "daemon/spec/normalize.h"
#include "daemon/spec/override.h"
#include "daemon/spec/yaml_document.h"

namespace tessera {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kGlobCharacters = "*?[";

bool IsUtf8(const std::string& text) {
  return utf8_range_IsValid(text.data(), text.size());
}

// A glob that matches exactly `text`.
std::string EscapeGlob(const std::string& text) {
  std::string escaped;
  for (const char letter : text) {
    if (letter == '\\' || kGlobCharacters.find(letter) != std::string_view::npos) escaped += '\\';
    escaped += letter;
  }
  return escaped;
}

// `folder` has no symbolic links, so a leading `..` can be resolved by name. A later one cannot.
std::string AbsolutePath(const std::string& written, fs::path folder, const std::string& field) {
  if (written.empty() || written.starts_with('/')) return written;
  if (written.find("://") != std::string::npos) {
    throw SpecError(field, "it is a URL. Copy or mount the files, and give their path.");
  }
  const char* const home = std::getenv("HOME");
  fs::path rest;
  for (const fs::path& part : fs::path(written)) {
    if (rest.empty() && part == "~" && written.starts_with('~') && home != nullptr) {
      folder = home;
    } else if (rest.empty() && part == "..") {
      folder = folder.parent_path();
    } else if (part != ".") {
      rest /= part;
    }
  }
  if (!IsUtf8(folder.string())) {
    throw SpecError(field, "the name of the job file's folder is not valid UTF-8. Rename it.");
  }
  // A path that exists is taken literally by every reader. Any other may be a glob, in which the
  // folder's name must match only itself.
  std::error_code ignored;
  const bool is_glob = written.find_first_of(kGlobCharacters) != std::string::npos &&
                       !fs::exists(folder / rest, ignored);
  if (is_glob) folder = EscapeGlob(folder.string());
  return (folder / rest).string();
}

void MakePathsAbsolute(v1::JobSpec& job, const fs::path& folder) {
  ForEachInputPath(job, [&](InputPath::Kind /*kind*/, std::string& path, const std::string& field) {
    path = AbsolutePath(path, folder, field);
  });
}

// A job that comes through a pipe has no folder, so its paths start at the working folder.
fs::path FolderOf(const fs::path& job_file) {
  if (!fs::is_regular_file(job_file) || job_file == "/dev/stdin") return fs::current_path();
  return fs::canonical(fs::absolute(job_file).parent_path());
}

}  // namespace

JobFile LoadJobFile(const fs::path& path, const std::vector<std::string>& overrides) {
  const YAML::Node document = LoadYamlDocument(path.string());
  JobFile job;
  job.sources.Record("", path.string() + ":1");
  try {
    MessageReader reader(path.string(), MessageReader::Lines::kCounted, job.sources);
    reader.ReadMessage(document, job.spec, "");
    for (const std::string& assignment : overrides)
      ApplyOverride(assignment, job.spec, job.sources);
    if (job.spec.name().empty() && IsUtf8(path.stem())) job.spec.set_name(path.stem().string());
    MakePathsAbsolute(job.spec, FolderOf(path));
    NormalizeJob(job.spec);
  } catch (const SpecError& error) {
    throw job.sources.ErrorAt(error.field(), error.what());
  }
  return job;
}

}  // namespace tessera
