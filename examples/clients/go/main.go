// This program POSTs to each URL given.
package main

import (
	"fmt"
	"io"
	"log"
	"net/http"
	"os"
	"strconv"
	"strings"

	"example.com/client/retry"
)

func main() {
	attempts, _ := strconv.Atoi(os.Getenv("ATTEMPTS"))
	client := &retry.Client{Attempts: attempts}
	for _, url := range os.Args[1:] {
		if err := post(client, url); err != nil {
			log.Fatal(err)
		}
	}
}

func post(client *retry.Client, url string) error {
	request, err := http.NewRequest("POST", url, strings.NewReader(`{"room": 12}`))
	if err != nil {
		return err
	}
	request.Header.Set("Authorization", "Bearer "+os.Getenv("API_KEY"))
	request.Header.Set("Content-Type", "application/json")
	response, err := client.Do(request)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	code := retry.ErrorCode(body)
	if code == "" {
		code = "-"
	}
	fmt.Println(response.StatusCode, code)
	return err
}
