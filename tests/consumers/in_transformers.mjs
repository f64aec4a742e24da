// Loads folders in the real transformers.js, with no options, and prints the tokens that each generates.
// The first argument is the folder with node_modules. Standard input has a JSON list of [Auto class, folder, text].
import { readFileSync } from "node:fs";
import { createRequire } from "node:module";

const library = createRequire(`${process.argv[2]}/`)("@huggingface/transformers");
library.env.allowRemoteModels = false;
const answers = [];
for (const [kind, folder, text] of JSON.parse(readFileSync(0, "utf8"))) {
  const model = await library[kind].from_pretrained(folder);
  const inputs = (await library.AutoTokenizer.from_pretrained(folder))(text);
  const tokens = await model.generate({ ...inputs, max_new_tokens: 12, do_sample: false });
  answers.push(tokens.tolist()[0].map(Number));
}
console.log(JSON.stringify(answers));
