# Makes a section 3 man page from each entry of docs/extensions.md.
#
#   awk -v folder=FOLDER -f man-pages.awk extensions.md
#
# An entry is "### call, call", a line of summary, a block of C with the prototypes, and then text:
# paragraphs, "- " lists, tables, blocks of code and "#### " headings. Each further call of an
# entry gets a page that refers to the first.

function fail(why) {
  print FILENAME ":" FNR ": " why > "/dev/stderr"
  failed = 1
  exit 1
}

function put(line) { page[count] = page[count] line "\n" }

function literal(text) {
  gsub(/\\/, "\\e", text)
  return text ~ /^[.']/ ? "\\&" text : text
}

# A minus, unlike a hyphen, can be copied into a program.
function code(text) {
  gsub(/-/, "\\-", text)
  return text
}

# A link keeps its words. Names are bold, and are never hyphenated.
function prose(text,    parts, n, i, result) {
  gsub(/µ/, "u", text)
  while (match(text, /\[[^]]*\]\([^)]*\)/)) {
    result = substr(text, RSTART + 1, RLENGTH - 1)
    text = substr(text, 1, RSTART - 1) substr(result, 1, index(result, "](") - 1) substr(text, RSTART + RLENGTH)
  }
  n = split(literal(text), parts, "`")
  if (n > 0 && n % 2 == 0) fail("a `name` is not closed on its line")
  result = ""
  for (i = 1; i <= n; ++i) {
    result = result (i % 2 == 1 ? parts[i] : "\\%\\fB" code(parts[i]) "\\fR")
    if (i % 2 == 0) mentions[count, parts[i]] = 1
  }
  return result
}

# A table becomes a list of tagged paragraphs, which fits a terminal of any width.
function table_row(line,    cells, n, i) {
  gsub(/^\| *| *\|$/, "", line)
  n = split(line, cells, / *\| */)
  if (block != "table") {
    for (i = 1; i <= n; ++i) columns[i] = cells[i]
    block = "table"
    return
  }
  put(".TP")
  put(prose(n > 2 ? columns[1] ": " cells[1] : cells[1]))
  for (i = 2; i <= n; ++i) {
    if (cells[i] == "") continue
    put(prose(n > 2 ? columns[i] ": " cells[i] : cells[i]))
    put(".br")
  }
}

function end_entry() {
  if (part != "" && part != "text") fail("the entry for " names[count] " lacks its summary or prototypes")
  part = ""
}

block == "code" && /^```/ {
  put(".EE")
  block = ""
  if (part == "synopsis") {
    put(".PP\nLink with \\fB\\-ldat2\\fR.\n.SH DESCRIPTION")
    part = "text"
    fresh = 1
  }
  next
}
block == "code" { put(code(literal($0))); next }

/^##? / { end_entry(); next }
/^### / {
  end_entry()
  names[++count] = substr($0, 5)
  if (names[count] !~ /^[a-z_0-9]+(, [a-z_0-9]+)*$/) fail("an entry's heading must be the names of its calls")
  part = "summary"
  next
}
part == "" { next }
/^$/ { block = ""; next }

part == "summary" {
  sub(/\.$/, "")
  gsub(/`/, "")
  put(".SH NAME\n" names[count] " \\- " (/^[A-Z][a-z]/ ? tolower(substr($0, 1, 1)) substr($0, 2) : $0))
  part = "synopsis"
  next
}
part == "synopsis" {
  if ($0 != "```c") fail("one line of summary must be followed by the prototypes")
  put(".SH SYNOPSIS\n.EX")
  block = "code"
  next
}

/^#### / { put(".SH " toupper(substr($0, 6))); fresh = 1; next }
/^\|[-|: ]*$/ { next }
/^\|/ { table_row($0); fresh = 0; next }
/^- / { put(".IP \\(bu 2\n" prose(substr($0, 3))); block = "text"; fresh = 0; next }
block == "" && !fresh { put(".PP") }
{ fresh = 0 }
/^```/ { put(".EX"); block = "code"; next }
{ sub(/^ +/, ""); put(prose($0)); block = "text" }

# The other entries whose calls this one names.
function see_also(entry,    other, calls, n, i, result) {
  for (other = 1; other <= count; ++other) {
    n = other == entry ? 0 : split(names[other], calls, ", ")
    for (i = 1; i <= n; ++i) {
      if ((entry, calls[i]) in mentions) result = result ".BR " calls[i] " (3),\n"
    }
  }
  return ".SH SEE ALSO\n" result ".BR dapple (7)"
}

END {
  if (failed) exit 1
  end_entry()
  for (entry = 1; entry <= count; ++entry) {
    n = split(names[entry], calls, ", ")
    for (i = 1; i <= n; ++i) {
      file = folder "/" calls[i] ".3"
      if (file in written) fail(calls[i] " has two entries")
      written[file] = 1
      if (i > 1) {
        print ".so man3/" calls[1] ".3" > file
      } else {
        print ".TH " calls[1] " 3 \"\" Dapple\n" page[entry] see_also(entry) > file
      }
      close(file)
    }
  }
}
