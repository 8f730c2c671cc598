// Uses the dashboard as a person would. `tests/server/web/dashboard.rs` starts the core and runs this.
import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { chromium } from "playwright-core";

const [address = "", token = "", markup = ""] = process.argv.slice(2);
const executablePath = process.env.CHROMIUM ?? execFileSync("which", ["chromium"], { encoding: "utf8" }).trim();
const browser = await chromium.launch({ executablePath, args: ["--disable-gpu", "--disable-quic"] });
const page = await browser.newPage({ colorScheme: "light" });
page.setDefaultTimeout(60_000);

/** @type {string[]} */
const faults = [];
page.on("pageerror", (error) => faults.push(String(error)));
page.on("console", (message) => {
  // The browser logs each refused request, and some are meant to be.
  if (message.type() === "error" && !message.text().startsWith("Failed to load resource")) faults.push(message.text());
});
page.on("request", (request) => {
  if (!request.url().startsWith(address)) faults.push(`asked for ${request.url()}`);
});

/**
 * Waits for the view with this heading to show each text, and requires that no name became markup.
 * @param {string} heading
 * @param {string[]} texts
 */
async function sees(heading, ...texts) {
  await page.getByRole("heading", { level: 1, name: heading, exact: true }).waitFor();
  for (const text of texts) await page.locator("main", { hasText: text }).waitFor();
  assert.equal(await page.locator("main img, select img, #problem:visible").count(), 0);
  assert.match(await page.title(), /Berth$/);
}

/** @param {string} name */
function card(name) {
  return page.getByRole("region", { name, exact: true });
}

function background() {
  return page.evaluate(() => getComputedStyle(document.body).backgroundColor);
}

try {
  await page.goto(address);
  await page.getByLabel("bearer token").fill(token);
  await page.keyboard.press("Enter");
  await sees(`east${markup}`, "limited to 12 cpu", `Gang gang${markup} needs 2 pods`, "3 · guaranteed 2 · max 12");

  await card("Who waits, and why").getByRole("row", { name: "Unschedulable" }).getByText("Explain").click();
  await sees(`team/stuck${markup}`, "0/2 nodes are available", "number 1 in line in root.team", "FailedScheduling");
  assert.deepEqual(await card("Funnel").locator("td.number").allTextContents(), ["2", "1", "0", "0"]);
  await page.reload();
  await card("Remedies")
    .getByRole("link", { name: `n2${markup}` })
    .click();
  await sees(`n2${markup}`, `dedicated=${markup}:NoSchedule`);

  await page.keyboard.press("2");
  await sees("Queues", "team", "lab");
  await page.keyboard.press("3");
  await sees("Waiting pods", `No queue admits application lost${markup}`);
  await page.getByRole("link", { name: "QuotaExceeded 2" }).click();
  await page.getByText("No queue admits").waitFor({ state: "detached" });
  await card("By cause").getByRole("link", { name: "2", exact: true }).click();
  await sees("Pods", "team/over-1", "team/over-2");
  for (const key of ["j", "j"]) await page.keyboard.press(key);
  // A refresh must leave the focus where it is.
  await page.waitForResponse(/api\/v1\/pods/);
  await page.waitForResponse(/api\/v1\/pods/);
  await page.keyboard.press("Enter");
  await sees("team/over-2", "limited to 12 cpu");

  await page.keyboard.press("4");
  await sees("Applications", `app${markup}`, `gang${markup}`, "0 of 1 placed · needs 2");
  await page.getByRole("link", { name: "Rejected", exact: true }).click();
  await sees("Applications", `eve${markup}`);
  await page.keyboard.press("5");
  await sees("Nodes", "cpu requested, on 2 nodes");
  await page.locator(".heat .level-5[title='n1: 4 of 4']").focus();
  for (const key of ["ArrowRight", "Enter"]) await page.keyboard.press(key);
  await sees(`n2${markup}`);
  await page.keyboard.press("6");
  await sees("Clusters", `env=${markup}`, "team/web", "Satisfied");
  await page.keyboard.press("7");
  await sees("Events", "Successfully assigned team/running to n1", `stuck${markup}`);

  await page.keyboard.press("1");
  await card("Pods waiting").getByText("now 5, peak 5").waitFor();
  await page.keyboard.press("/");
  await page.keyboard.type("<IMG stuck");
  await sees("Search", `team/stuck${markup}`);
  await page.keyboard.press("Escape");

  const light = await background();
  await page.keyboard.press("t");
  const dark = await background();
  await page.reload();
  await sees("Search", `team/stuck${markup}`);
  assert.ok(dark !== light && dark === (await background()), "the theme changes, and is remembered");

  await page.context().setOffline(true);
  await page.getByRole("alert").getByText("The core does not answer").waitFor();
  assert.deepEqual(faults, []);
} catch (error) {
  console.error(faults, page.url(), await page.locator("body").innerText());
  throw error;
} finally {
  await browser.close();
}
