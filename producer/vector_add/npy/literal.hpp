// The Python literal in a .npy header. NumPy evaluates it as Python source, so a writer may use any
// of Python's spellings.
#pragma once

#include <algorithm>
#include <baton/support/fail.hpp>
#include <charconv>
#include <string>
#include <string_view>
#include <vector>

namespace baton::npy {

/// A parsed Python value.
struct Literal {
  enum class Kind { none, boolean, integer, string, tuple, list, dictionary };

  Kind kind = Kind::none;
  std::size_t number = 0;           ///< Of a boolean or an integer.
  std::string text = {};            ///< Of a string.
  std::vector<Literal> items = {};  ///< For a dictionary, each key and then its value.
};

/// Throws `invalid_argument` for text that is no literal, and for values that no header has a use
/// for, such as fractions and negative numbers.
class LiteralParser {
 public:
  static Literal parse(std::string_view text) {
    LiteralParser parser{text};
    Literal whole = parser.value(0);
    parser.skip_blanks();
    if (!parser.rest_.empty()) {
      parser.damaged("its end");
    }
    return whole;
  }

 private:
  using enum Literal::Kind;

  explicit LiteralParser(std::string_view text) : rest_{text} {}

  [[noreturn]] void damaged(std::string_view expected) const {
    support::fail(ErrorCode::invalid_argument, "its header is damaged: expected ", expected,
                  " at \"", support::printable(rest_.substr(0, 16)), '"');
  }

  bool take(std::string_view start) {
    const bool found = rest_.starts_with(start);
    rest_.remove_prefix(found ? start.size() : 0);
    return found;
  }

  /// Takes one character if it is among `choices`.
  bool take_any(std::string_view choices) {
    return std::ranges::any_of(choices, [&](const char& choice) { return take({&choice, 1}); });
  }

  bool take_continuation() { return take("\\\r\n") || take("\\\n") || take("\\\r"); }

  void skip_blanks() {
    // Some writers pad with zeros.
    constexpr std::string_view blanks{" \t\f\r\n\0", 6};
    do {
      if (take("#")) {
        rest_.remove_prefix(std::min(rest_.find_first_of("\r\n"), rest_.size()));
      }
    } while (take_any(blanks) || take_continuation());
  }

  bool take_token(std::string_view token) {
    skip_blanks();
    return take(token);
  }

  void expect(std::string_view token) {
    if (!take_token(token)) {
      damaged(token);
    }
  }

  Literal value(std::size_t depth) {
    if (constexpr std::size_t deepest_in_python = 200; depth > deepest_in_python) {
      damaged("fewer brackets");
    }
    if (take_token("(")) {
      return collection(tuple, ")", depth);
    }
    if (take("[")) {
      return collection(list, "]", depth);
    }
    if (take("{")) {
      return collection(dictionary, "}", depth);
    }
    if (const bool truth = take("True"); truth || take("False")) {
      return {boolean, truth};
    }
    if (take("None")) {
      return {none};
    }
    if (const bool negative = take("-"); negative || take("+")) {
      const LiteralParser before = *this;
      Literal operand = value(depth + 1);
      if (operand.kind != integer || (negative && operand.number != 0)) {
        before.damaged("a length that is not negative");
      }
      return operand;
    }
    return at_string() ? strings() : number();
  }

  Literal collection(Literal::Kind kind, std::string_view closer, std::size_t depth) {
    Literal whole{kind};
    while (!take_token(closer)) {
      whole.items.push_back(value(depth + 1));
      if (kind == dictionary) {
        expect(":");
        whole.items.push_back(value(depth + 1));
      }
      if (!take_token(",")) {
        expect(closer);
        // Without a comma, round brackets only group.
        return std::move(kind == tuple && whole.items.size() == 1 ? whole.items.front() : whole);
      }
    }
    return whole;
  }

  Literal number() {
    const auto take_prefix = [&](std::string_view lower, std::string_view upper) {
      return take(lower) || take(upper);
    };
    const int base = take_prefix("0x", "0X")   ? 16
                     : take_prefix("0o", "0O") ? 8
                     : take_prefix("0b", "0B") ? 2
                                               : 10;
    const std::string_view spelt =
        rest_.substr(0, rest_.find_first_not_of("0123456789abcdefABCDEF_"));
    std::string digits{spelt};
    std::erase(digits, '_');
    Literal whole{integer};
    const char* const end = digits.data() + digits.size();
    const auto parsed = std::from_chars(digits.data(), end, whole.number, base);
    // A leading zero means octal in Python 2, and is an error in Python 3.
    if (parsed.ec != std::errc{} || parsed.ptr != end ||
        (base == 10 && digits.starts_with('0') && whole.number != 0)) {
      damaged("a string, a boolean or a usable number");
    }
    rest_.remove_prefix(spelt.size());
    take_token("L");  // A long of Python 2.
    return whole;
  }

  bool at_string() {
    skip_blanks();
    LiteralParser ahead = *this;
    ahead.take_any("uUrR");
    return ahead.take_any("'\"");
  }

  /// Adjacent strings are one.
  Literal strings() {
    Literal whole{string};
    while (at_string()) {
      const bool raw = !take_any("uU") && take_any("rR");
      const bool tripled = rest_.starts_with("'''") || rest_.starts_with(R"(""")");
      const std::string_view quote = rest_.substr(0, tripled ? 3 : 1);
      for (take(quote); !take(quote);) {
        if (raw || !take_continuation()) {
          whole.text += !raw && take("\\") ? escaped_character() : character();
        }
      }
    }
    return whole;
  }

  char character() {
    if (rest_.empty()) {
      damaged("the end of a string");
    }
    const char first = rest_.front();
    rest_.remove_prefix(1);
    return first;
  }

  char escaped_character() {
    constexpr std::string_view letters = "abfnrtv\\'\"";
    constexpr std::string_view meanings = "\a\b\f\n\r\t\v\\'\"";
    if (rest_.find_first_of(letters) == 0) {
      return meanings[letters.find(character())];
    }
    const std::size_t hex_digits = take("x") ? 2 : take("u") ? 4 : take("U") ? 8 : 0;
    const std::string_view digits = rest_.substr(0, hex_digits == 0 ? 3 : hex_digits);
    unsigned char code = 0;
    const auto parsed =
        std::from_chars(digits.begin(), digits.end(), code, hex_digits == 0 ? 8 : 16);
    const auto length = static_cast<std::size_t>(parsed.ptr - digits.begin());
    if (parsed.ec != std::errc{} || length < hex_digits) {
      damaged("the number of an ASCII character");
    }
    rest_.remove_prefix(length);
    return static_cast<char>(code);
  }

  std::string_view rest_;
};

}  // namespace baton::npy
