// Checks a ledger's checkpoints, proofs and tiles with Go's own transparency-log packages.
// It reads one JSON document of claims, and exits 1 at the first that does not hold.
package main

import (
	"encoding/json"
	"fmt"
	"log"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"golang.org/x/mod/sumdb/note"
	"golang.org/x/mod/sumdb/tlog"
)

type claims struct {
	Key, Bundle, Checkpoint string
	Receipts                []struct{ Entry, Proof string }
	Consistency             []struct {
		Old, New string
		Proof    []tlog.Hash
	}
}

func must[T any](value T, err error) T {
	check(err)
	return value
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

func open(key, signed string) tlog.Tree {
	verifiers := note.VerifierList(must(note.NewVerifier(key)))
	lines := strings.Split(must(note.Open([]byte(signed), verifiers)).Text, "\n")
	return tlog.Tree{N: must(strconv.ParseInt(lines[1], 10, 64)), Hash: must(tlog.ParseHash(lines[2]))}
}

// folder reads tlog-tiles, whose paths lack the height that Go's have.
type folder string

func (folder) Height() int                     { return 8 }
func (folder) SaveTiles([]tlog.Tile, [][]byte) {}
func (f folder) ReadTiles(tiles []tlog.Tile) (data [][]byte, err error) {
	for _, tile := range tiles {
		path := strings.Replace(tile.Path(), "tile/8/", "tile/", 1)
		data = append(data, must(os.ReadFile(filepath.Join(string(f), path))))
	}
	return data, nil
}

func main() {
	var given claims
	check(json.NewDecoder(os.Stdin).Decode(&given))
	head := open(given.Key, given.Checkpoint)
	tiles := tlog.TileHashReader(head, folder(given.Bundle))
	for _, receipt := range given.Receipts {
		path, signed, _ := strings.Cut(receipt.Proof, "\n\n")
		lines, tree := strings.Split(path, "\n"), open(given.Key, signed)
		index := must(strconv.ParseInt(strings.TrimPrefix(lines[1], "index "), 10, 64))
		var proof tlog.RecordProof
		for _, line := range lines[2:] {
			proof = append(proof, must(tlog.ParseHash(line)))
		}
		leaf := tlog.RecordHash([]byte(receipt.Entry))
		check(tlog.CheckRecord(proof, tree.N, tree.Hash, index, leaf))
		fromTiles := must(tlog.ProveRecord(head.N, index, tiles))
		check(tlog.CheckRecord(fromTiles, head.N, head.Hash, index, leaf))
	}
	for _, claim := range given.Consistency {
		before, after := open(given.Key, claim.Old), open(given.Key, claim.New)
		check(tlog.CheckTree(claim.Proof, after.N, after.Hash, before.N, before.Hash))
	}
	fmt.Println(len(given.Receipts), len(given.Consistency))
}
