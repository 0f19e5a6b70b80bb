// A thin layer over SQLite. Failures are DatabaseErrors. Nothing here is thread-safe.
#pragma once

#include <cstdint>
#include <functional>
#include <initializer_list>
#include <memory>
#include <stdexcept>
#include <string>
#include <string_view>
#include <variant>

struct sqlite3;
struct sqlite3_stmt;

namespace tessera {

// what() names the file and the cause.
class DatabaseError : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

// One row of a result. Its bytes last until the next row is read.
class DatabaseRow {
 public:
  explicit DatabaseRow(sqlite3_stmt* statement) : statement_(statement) {}

  int64_t Integer(int column) const;
  std::string_view Bytes(int column) const;
  bool IsNull(int column) const;

 private:
  sqlite3_stmt* statement_;
};

class Database {
 public:
  // Bytes are bound as a blob.
  using Value = std::variant<int64_t, std::string_view>;

  // Makes the file if need be. ":memory:" is none.
  explicit Database(std::string path);

  const std::string& path() const { return path_; }

  // `sql` is one statement, with a `?` for each value.
  void Run(const char* sql, std::initializer_list<Value> values = {},
           const std::function<void(const DatabaseRow&)>& on_row = {});
  // The first column of the first row.
  int64_t QueryInteger(const char* sql);
  // All of `work` is committed, or none of it.
  void Transact(const std::function<void()>& work);

 private:
  [[noreturn]] void Fail() const;

  std::string path_;
  std::unique_ptr<sqlite3, int (*)(sqlite3*)> connection_;
};

}  // namespace tessera
