#pragma once

// Plain structs as messages between ranks, which all run the same program.

#include <cstring>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace tessera {

template <typename Record>
std::string BytesOfRecords(std::span<const Record> records) {
  if (records.empty()) return {};
  return {reinterpret_cast<const char*>(records.data()), records.size_bytes()};
}

template <typename Record>
void AppendRecords(std::string_view bytes, std::vector<Record>& records) {
  if (bytes.empty()) return;
  const size_t before = records.size();
  records.resize(before + bytes.size() / sizeof(Record));
  std::memcpy(static_cast<void*>(&records[before]), bytes.data(), bytes.size());
}

}  // namespace tessera
