#include "tests/pipeline/model/exported/sample_programs.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "serializer/safetensors.h"

namespace tessera {
namespace {

std::string Expanded(const std::string& text) {
  std::string json;
  for (size_t at = 0; at < text.size(); ++at) {
    if (text[at] == '%') {
      const size_t end = text.find_first_not_of("0123456789", at + 1);
      json += fmt::format(R"({{"value":{}}})", text.substr(at + 1, end - at - 1));
      at = end - 1;
    } else if (text[at] == 'B') {
      const size_t digits = json.find_last_not_of("0123456789") + 1;
      const std::string factor = digits == json.size() ? "1" : json.substr(digits);
      json.resize(digits);
      json += fmt::format(R"({{"batch":{}}})", factor);
    } else {
      json += text[at] == '\'' ? '"' : text[at];
    }
  }
  return json;
}

std::string GraphText(const std::vector<SampleCall>& calls, size_t outputs,
                      const std::string& updates) {
  std::vector<std::string> texts;
  texts.reserve(calls.size());
  for (const auto& [name, arguments, shape] : calls) {
    texts.push_back(fmt::format(R"({{"op":"aten.{}","in":"top","args":{},"results":{}}})", name,
                                Expanded("{" + arguments + "}"), Expanded("[[" + shape + "]]")));
  }
  return fmt::format(R"({{"calls":[{}],"outputs":{},"updates":[{}]}})", fmt::join(texts, ","),
                     std::vector<int>(outputs, 3), Expanded(updates));
}

}  // namespace

std::string SampleProgram::Text() const {
  const size_t outputs = std::max<size_t>(head_names.size(), 1);
  const std::string inputs = Expanded(
      "'format_version':1,'dense_features':4,'dense_names':['a','b','c','d'],"
      "'features':[{'name':'user','dim':4,'max_length':0},{'name':'seen','dim':4,'max_length':3}],"
      "'weights':[{'name':'weight','shape':[4,4],'dtype':'float32','trained':true},"
      "{'name':'mean','shape':[4],'dtype':'float32','trained':false}],"
      "'constants':[{'shape':[2],'dtype':'float32','values':[1.5,'-inf']}]");
  return fmt::format(R"({{{},"output_names":{},"training":{},"scoring":{}}})", inputs, head_names,
                     GraphText(training, outputs, updates), GraphText(scoring, outputs, ""));
}

std::string SampleProgram::FileBytes() const {
  const std::vector<float> values(20, 0.5F);
  return SafetensorsHeader({{"weight", {4, 4}}, {"mean", {4}}}, {{"tessera.program", Text()}}) +
         std::string(reinterpret_cast<const char*>(values.data()), values.size() * sizeof(float));
}

}  // namespace tessera
