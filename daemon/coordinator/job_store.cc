#include "daemon/coordinator/job_store.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/file.h>

#include <array>
#include <cerrno>
#include <system_error>
#include <utility>

#include "daemon/coordinator/planning.h"
#include "daemon/launcher/file_descriptor.h"

namespace tessera {
namespace {

// Each blob but an id is a message of stored.proto or of the API. The large ones have a table of
// their own, so that a change of state does not write them again.
constexpr std::array kSchema = {
    "CREATE TABLE jobs (number INTEGER PRIMARY KEY, id BLOB NOT NULL UNIQUE,"
    " submission BLOB NOT NULL, wishes BLOB, state BLOB)",
    "CREATE TABLE bulk (id BLOB PRIMARY KEY, spec BLOB NOT NULL, plan BLOB)",
    "CREATE TABLE operations (id BLOB NOT NULL, number INTEGER NOT NULL, operation BLOB NOT NULL,"
    " PRIMARY KEY (id, number))"};

template <typename Message>
Message Parse(const Database& database, std::string_view bytes) {
  Message message;
  if (!message.ParseFromString(bytes)) {
    throw DatabaseError(database.path() + ": a job's record is damaged");
  }
  return message;
}

JobBulk ReadBulkFrom(Database& database, const std::string& job_id, bool for_workers) {
  JobBulk bulk;
  database.Run("SELECT spec, plan FROM bulk WHERE id = ?", {job_id}, [&](const DatabaseRow& row) {
    bulk.spec = std::make_shared<const v1::JobSpec>(Parse<v1::JobSpec>(database, row.Bytes(0)));
    if (row.IsNull(1)) return;
    auto plan = Parse<stored::Plan>(database, row.Bytes(1));
    bulk.plan = for_workers ? MakeJobPlan(std::move(plan), *bulk.spec)
                            : std::make_shared<const JobPlan>(JobPlan{.stored = std::move(plan)});
  });
  if (!bulk.spec) throw DatabaseError(database.path() + ": job " + job_id + " has no spec");
  return bulk;
}

void WritePlan(Database& database, const std::string& job_id, const JobPlan& plan) {
  database.Run("UPDATE bulk SET plan = ? WHERE id = ?", {plan.stored.SerializeAsString(), job_id});
}

}  // namespace

// The kernel lets go of it however the process ends.
class JobStore::FolderLock {
 public:
  explicit FolderLock(const std::filesystem::path& folder)
      : file_(open((folder / "lock").c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0600)) {
    if (file_.get() >= 0 && flock(file_.get(), LOCK_EX | LOCK_NB) == 0) return;
    if (errno != EWOULDBLOCK) {
      throw std::system_error(errno, std::generic_category(), "cannot lock " + folder.string());
    }
    throw std::runtime_error("another coordinator is using the state folder " + folder.string() +
                             ". Stop it, or choose another folder with --state.");
  }

 private:
  FileDescriptor file_;
};

JobStore::JobStore() : writer_(":memory:") {
  Prepare();
}

JobStore::JobStore(const std::filesystem::path& folder)
    : lock_(std::make_unique<FolderLock>(folder)),
      writer_(std::filesystem::absolute(folder / kStateFileName)) {
  Prepare();
  reader_ = std::make_unique<Database>(writer_.path());
}

JobStore::~JobStore() = default;

void JobStore::Prepare() {
  const int64_t version = writer_.QueryInteger("PRAGMA user_version");
  if (version > kStateSchemaVersion) {
    throw std::runtime_error(
        fmt::format("{} has version {} of the schema, and this release reads up to version {}. Run "
                    "the newer release, or choose another folder with --state.",
                    writer_.path(), version, kStateSchemaVersion));
  }
  writer_.Run("PRAGMA journal_mode = WAL");
  writer_.Run("PRAGMA synchronous = FULL");
  if (version == kStateSchemaVersion) return;
  writer_.Transact([&] {
    for (const char* statement : kSchema)
      writer_.Run(statement);
    writer_.Run(fmt::format("PRAGMA user_version = {}", kStateSchemaVersion).c_str());
  });
}

void JobStore::Write(const JobSubmitted& request) {
  const std::string& id = request.submission.job_id();
  const std::lock_guard lock(writer_mutex_);
  writer_.Transact([&] {
    writer_.Run("INSERT INTO jobs (id, submission) VALUES (?, ?)",
                {id, request.submission.SerializeAsString()});
    writer_.Run("INSERT INTO bulk (id, spec) VALUES (?, ?)",
                {id, request.bulk.spec->SerializeAsString()});
    if (request.bulk.plan) WritePlan(writer_, id, *request.bulk.plan);
  });
}

void JobStore::Write(const WishesChanged& request) {
  const std::lock_guard lock(writer_mutex_);
  writer_.Run("UPDATE jobs SET wishes = ? WHERE id = ?",
              {request.wishes.SerializeAsString(), request.job_id});
}

void JobStore::Write(const CheckpointRequested& request) {
  const std::lock_guard lock(writer_mutex_);
  WriteOperation(request.operation);
}

void JobStore::Write(std::span<const StoreJob> jobs) {
  const std::lock_guard lock(writer_mutex_);
  writer_.Transact([&] {
    for (const StoreJob& job : jobs) {
      writer_.Run("UPDATE jobs SET state = ? WHERE id = ?",
                  {job.state.SerializeAsString(), job.job_id});
      if (job.plan) WritePlan(writer_, job.job_id, *job.plan);
      for (const v1::Operation& answer : job.answers)
        WriteOperation(answer);
    }
  });
}

void JobStore::WriteOperation(const v1::Operation& operation) {
  const v1::OperationMetadata& metadata = operation.metadata();
  writer_.Run("INSERT OR REPLACE INTO operations VALUES (?, ?, ?)",
              {metadata.job_id(), metadata.number(), operation.SerializeAsString()});
}

void JobStore::Restore(const std::function<void(JobRestored)>& take) {
  const std::lock_guard lock(writer_mutex_);
  const auto restore = [&](const DatabaseRow& row) {
    JobRestored job{.submission = Parse<stored::Submission>(writer_, row.Bytes(0)),
                    .wishes = Parse<stored::Wishes>(writer_, row.Bytes(1)),
                    .state = Parse<stored::State>(writer_, row.Bytes(2))};
    const std::string& id = job.submission.job_id();
    writer_.Run("SELECT operation FROM operations WHERE id = ? ORDER BY number", {id},
                [&](const DatabaseRow& operation) {
                  job.operations.push_back(Parse<v1::Operation>(writer_, operation.Bytes(0)));
                });
    if (!job.state.verdict().is_saved()) job.bulk = ReadBulkFrom(writer_, id, /*for_workers=*/true);
    take(std::move(job));
  };
  writer_.Run("SELECT submission, wishes, state FROM jobs ORDER BY number", {}, restore);
}

JobBulk JobStore::ReadBulk(const std::string& job_id) {
  const std::lock_guard lock(reader_ ? reader_mutex_ : writer_mutex_);
  return ReadBulkFrom(reader_ ? *reader_ : writer_, job_id, /*for_workers=*/false);
}

}  // namespace tessera
