#include "daemon/spec/job_file.h"

#include "daemon/spec/field_checks.h"
#include "daemon/spec/input_paths.h"
#include "daemon/spec/message_reader.h"
#include "daemon/spec/normalize.h"
#include "daemon/spec/override.h"
#include "daemon/spec/yaml_document.h"

namespace tessera {
namespace {

namespace fs = std::filesystem;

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
