#include "daemon/coordinator/database.h"

#include <sqlite3.h>

#include <system_error>
#include <utility>

namespace tessera {
namespace {

// Only someone who looks into the file with another program can hold it up.
constexpr int kBusyTimeoutMs = 2000;

int Bind(sqlite3_stmt* statement, int index, const Database::Value& value) {
  if (const int64_t* integer = std::get_if<int64_t>(&value)) {
    return sqlite3_bind_int64(statement, index, *integer);
  }
  const std::string_view bytes = std::get<std::string_view>(value);
  // A null pointer would bind NULL.
  const char* data = bytes.empty() ? "" : bytes.data();
  return sqlite3_bind_blob64(statement, index, data, bytes.size(), SQLITE_STATIC);
}

}  // namespace

int64_t DatabaseRow::Integer(int column) const {
  return sqlite3_column_int64(statement_, column);
}

std::string_view DatabaseRow::Bytes(int column) const {
  const auto* data = static_cast<const char*>(sqlite3_column_blob(statement_, column));
  return {data, static_cast<size_t>(sqlite3_column_bytes(statement_, column))};
}

bool DatabaseRow::IsNull(int column) const {
  return sqlite3_column_type(statement_, column) == SQLITE_NULL;
}

Database::Database(std::string path) : path_(std::move(path)), connection_(nullptr, sqlite3_close) {
  sqlite3* connection = nullptr;
  const int status = sqlite3_open_v2(path_.c_str(), &connection,
                                     SQLITE_OPEN_READWRITE | SQLITE_OPEN_CREATE, nullptr);
  connection_.reset(connection);
  if (status != SQLITE_OK) Fail();
  sqlite3_busy_timeout(connection, kBusyTimeoutMs);
}

void Database::Run(const char* sql, std::initializer_list<Value> values,
                   const std::function<void(const DatabaseRow&)>& on_row) {
  sqlite3_stmt* statement = nullptr;
  if (sqlite3_prepare_v2(connection_.get(), sql, -1, &statement, nullptr) != SQLITE_OK) Fail();
  const std::unique_ptr<sqlite3_stmt, int (*)(sqlite3_stmt*)> owner(statement, sqlite3_finalize);
  int index = 0;
  for (const Value& value : values) {
    if (Bind(statement, ++index, value) != SQLITE_OK) Fail();
  }
  int status = sqlite3_step(statement);
  for (; status == SQLITE_ROW; status = sqlite3_step(statement)) {
    if (on_row) on_row(DatabaseRow(statement));
  }
  if (status != SQLITE_DONE) Fail();
}

int64_t Database::QueryInteger(const char* sql) {
  int64_t value = 0;
  Run(sql, {}, [&](const DatabaseRow& row) { value = row.Integer(0); });
  return value;
}

void Database::Transact(const std::function<void()>& work) {
  Run("BEGIN IMMEDIATE");
  try {
    work();
    Run("COMMIT");
  } catch (...) {
    // This fails where SQLite has rolled back by itself.
    sqlite3_exec(connection_.get(), "ROLLBACK", nullptr, nullptr, nullptr);
    throw;
  }
}

void Database::Fail() const {
  sqlite3* connection = connection_.get();
  std::string message = path_ + ": " + sqlite3_errmsg(connection);
  const int code = sqlite3_errcode(connection);
  const int system_code = connection == nullptr ? 0 : sqlite3_system_errno(connection);
  if ((code == SQLITE_IOERR || code == SQLITE_CANTOPEN) && system_code != 0) {
    message += " (" + std::generic_category().message(system_code) + ")";
  }
  throw DatabaseError(message);
}

}  // namespace tessera
